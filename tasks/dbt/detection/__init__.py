"""From the network's response to findings, and their scores. Read `reading.py` first."""
