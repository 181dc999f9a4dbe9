"""What the tasks that predict from a table's columns share: risk and survival.

Read `task.py` first.
"""
