"""Reports and the dashboard's parts, from published figures. Read `experiments.py` first."""
