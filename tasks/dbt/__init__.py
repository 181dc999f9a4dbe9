"""Mass detection in mammograms and breast tomosynthesis (Vizitiu 2020, chapter 4).

Read `task.py` first.
"""
