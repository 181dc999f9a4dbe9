"""The deployed system, started on one machine."""
