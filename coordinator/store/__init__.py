"""What outlives the process: the database, aggregates and uploads. Read `schema.py` first."""
