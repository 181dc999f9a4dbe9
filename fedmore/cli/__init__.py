"""The `fedmore` command, and how it prints. Read `main.py` first."""
