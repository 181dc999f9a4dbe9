"""What a device computes quickly."""

from functools import cache

import torch


@cache
def has_bfloat16(device: torch.device) -> bool:
    """In its circuits. PyTorch would also emulate it, more slowly than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
