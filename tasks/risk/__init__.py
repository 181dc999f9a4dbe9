"""An outcome that is yes or no, or a number, from a table with missing values and categories.

Read `task.py` first.
"""
