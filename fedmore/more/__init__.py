"""MORE (Kipnis and Hibshoosh): a value m becomes the matrix S diag(m, r) S^-1.

Bare MORE hides nothing, since m is an eigenvalue of its ciphertext. It is the form in which sites
compute, and is never sent or stored. Updates are protected by `site_agent.seal`.

Read `cipher.py` first.
"""
