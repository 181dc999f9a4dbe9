"""What the site does for each instruction. Read `worker.py` first."""
