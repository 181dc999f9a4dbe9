"""Files, child processes, logs, monitoring and addresses. Read `files.py` first."""
