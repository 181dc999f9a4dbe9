"""Limits that both sides enforce. All lie well above real use."""

MAX_SITES = 1000
"""The seal's headroom for rounding is worked out for this many updates in one sum."""

MAX_DILUTION = 10
"""An aggregate holds at least one in this many of the invited samples, to bound its rounding."""

MAX_QUEUED_JOBS = 100
MAX_SETTINGS_BYTES = 64 * 2**10
MAX_MESSAGE_BYTES = 4 * 2**20
MAX_UPLOAD_BYTES = 32 * 2**30
CHUNK_BYTES = 2**18
