"""Training and scoring on a site's device. Read `trainer.py` first."""
