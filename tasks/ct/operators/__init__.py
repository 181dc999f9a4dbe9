"""Projection, its adjoint and filtered back-projection, with no stored system matrix.

Read `projection.py` first.
"""
