"""The learned methods. Each takes line integrals, and gives attenuation relative to water.

Read `primal_dual.py` first.
"""
