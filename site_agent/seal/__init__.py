"""The seal, which keeps updates secret and genuine while a keyless coordinator adds them.

Pairwise masks (Bonawitz et al. 2017) keep each update from key holders. A mask under the shared key
(Castelluccia et al. 2009) keeps the sum from everyone else, and linear check values (as in SPDZ2k)
keep it genuine. `docs/security.md` gives the construction.

Read `sealer.py` first.
"""
