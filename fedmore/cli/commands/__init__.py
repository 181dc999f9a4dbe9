"""A module for each of the command's groups. Read `job.py` first."""
