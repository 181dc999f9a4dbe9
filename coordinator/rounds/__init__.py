"""One round, and who takes part in it, with no process, SQL or Flower. Read `ports.py` first."""
