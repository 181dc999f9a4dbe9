"""The queue, admission and status of jobs, and a workflow for each kind. Read `train.py` first."""
