"""Other systems, run beside fedmore on the same work."""
