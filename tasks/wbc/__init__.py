"""Whole-body circulation: twelve measures from nine measurements (Vizitiu 2020, 5.5.1.2).

Read `task.py` first.
"""
