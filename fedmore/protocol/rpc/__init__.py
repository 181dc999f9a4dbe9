"""The gRPC connection, and code generated from `proto/`. Read `connection.py` first."""
