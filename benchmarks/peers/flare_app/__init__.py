"""The job that NVIDIA FLARE runs."""
