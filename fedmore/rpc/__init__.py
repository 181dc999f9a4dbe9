"""gRPC: the code generated from `proto/` by `make proto`, and the ends of a connection."""
