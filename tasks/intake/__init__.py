"""Readers for images and tables as hospitals hold them, shared by all tasks."""
