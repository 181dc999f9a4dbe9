"""Synthetic breasts, compressed and imaged in two views. They show no real patient.

Read `cohort.py` first.
"""
