"""Setting up the machine that a site trains on."""

import ctypes
import platform

import torch

from fedmore.errors import FedmoreError

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cpu":
        return device
    if (index := device.index or 0) >= torch.cuda.device_count():
        raise FedmoreError(
            f"The setting device is {name}, and PyTorch sees {torch.cuda.device_count()} GPUs.",
            'Check the NVIDIA driver and that torch is a CUDA build, or set device = "cpu".',
        )
    return torch.device("cuda", index)


def describe_device(device: torch.device) -> str:
    if device.type == "cpu":
        return "Training runs on the CPU." + (
            "" if torch.cuda.is_available() else " There is no GPU."
        )
    try:
        torch.ones(1, device=device).sum().item()
    except RuntimeError as error:
        raise FedmoreError(
            f"The GPU {device} does not run PyTorch: {str(error).splitlines()[0]}",
            'Install a build of torch that suits the card and its driver, or set device = "cpu".',
        ) from None
    return f"Training runs on {device}, {torch.cuda.get_device_name(device)}."


def keep_freed_memory() -> None:
    """Have malloc reuse large blocks, which it would otherwise ask the kernel for at every step."""
    if _glibc:
        _glibc.mallopt(_M_MMAP_MAX, 0)
        _glibc.mallopt(_M_ARENA_MAX, 1)
        _glibc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_freed_memory() -> None:
    if _glibc:
        _glibc.malloc_trim(0)
