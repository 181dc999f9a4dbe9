"""Networks and pretrained weights that several tasks use. Read `layered.py` first."""
