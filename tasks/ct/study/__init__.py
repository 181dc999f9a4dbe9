"""A blinded reader study of CT reconstructions (Vizitiu 2020, 3.5.1). It never leaves the site.

Read `store.py` first.
"""
