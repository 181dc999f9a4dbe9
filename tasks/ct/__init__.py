"""Low-dose CT reconstruction (Vizitiu 2020, chapter 3). Read `task.py` first."""
