"""The gRPC services that sites and operators call. Read `access.py` first."""
