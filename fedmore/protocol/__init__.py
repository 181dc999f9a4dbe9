"""What the two sides say to each other, and its limits. Read `messages.py` first."""
