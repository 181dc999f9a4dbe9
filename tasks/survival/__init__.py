"""The time to an event, by a Cox model stratified by site. Read `task.py` first."""
