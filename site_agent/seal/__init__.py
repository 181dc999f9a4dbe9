"""The seal, which keeps updates secret and genuine while a keyless coordinator adds them.

Additive masking under a shared key (Castelluccia et al. 2009; FLASHE, Jiang et al. 2021), with
linear check values (as in SPDZ2k). `docs/security.md` gives the construction.

Read `sealer.py` first.
"""
