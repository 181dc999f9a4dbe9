"""Handwritten digits (Vizitiu 2020, section 5.5.1.1). Read `task.py` first."""
