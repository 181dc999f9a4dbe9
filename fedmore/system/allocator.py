"""Memory: settings for glibc's malloc, which do nothing elsewhere, and running out of it."""

import ctypes
import platform
import re

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch's CPU allocator, CUDA and its libraries say so only in words."""
    # cuDNN finds no engine when there is room for none's workspace.
    words = "can't allocate memory|out of memory|ALLOC(ATION)?_FAILED|unable to find an engine"
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and bool(re.search(words, str(error)))
    )


def share_one_heap() -> None:
    """Otherwise threads have heaps of their own, and each keeps its own freed buffers."""
    if _glibc:
        _glibc.mallopt(_M_ARENA_MAX, 1)


def keep_freed_memory() -> None:
    """Have malloc reuse large blocks, which it would otherwise ask the kernel for at every step."""
    share_one_heap()
    if _glibc:
        _glibc.mallopt(_M_MMAP_MAX, 0)
        _glibc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_freed_memory() -> None:
    if _glibc:
        _glibc.malloc_trim(0)
