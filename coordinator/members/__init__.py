"""Who belongs to the federation, and who is connected. Read `authority.py` first."""
