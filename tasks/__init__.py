"""What is learned, in plain PyTorch, with a folder for each task. Read `base.py` first."""
