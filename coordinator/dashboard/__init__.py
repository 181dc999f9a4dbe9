"""A read-only page of what the coordinator is doing."""
