"""The site's calls to the coordinator: heartbeat, messages, transfers. Read `fleet.py` first."""
