"""Left or right coronary artery from one X-ray frame (Vizitiu 2020, section 5.5.1.3).

Read `task.py` first.
"""
