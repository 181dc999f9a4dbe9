"""The services of `proto/`, on the coordinator's one port."""
