"""What the benchmarks share: data, federations and timing. Read `timing.py` first."""
