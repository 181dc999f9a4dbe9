"""All that uses Flower on the coordinator's side. Read `transport.py` first."""
