"""The risk of a binary outcome, from a table with missing values and categories.

Read `task.py` first.
"""
