"""The read-only page of sites and jobs. Read `view.py` first."""
