"""The circulation model, and fitting it to a patient. Read `circulation.py` first."""
