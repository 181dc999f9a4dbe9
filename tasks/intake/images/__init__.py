"""Image files of every format: their pixels, their patients and their copies."""

from tasks.intake.images.frames import is_image, read_each, read_frames, resize

__all__ = ["is_image", "read_each", "read_frames", "resize"]
