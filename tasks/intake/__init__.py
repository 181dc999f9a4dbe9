"""Reading images and tables as people save them. Read `tables.py` or `images.py` first."""
