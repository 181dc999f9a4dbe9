"""A module for each of the command's groups. Read `simulate.py` first."""
