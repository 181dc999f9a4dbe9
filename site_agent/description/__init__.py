"""Describing the federation's data by sealed sums, and comparing this site's with the rest.

Read `passes.py` first.
"""
