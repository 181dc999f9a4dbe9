"""From tables and files to views that a network can search. Read `listing.py` first."""
