"""The CPU or GPU that a site trains on. A GPU that cannot be used is never passed over silently."""

import gc
import os
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

from fedmore.errors import FedmoreError
from fedmore.system import allocator
from fedmore.validation import Strict, validate
from site_agent.settings import DeviceName

SYSTEM = Path("/sys")

_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_OLDEST_DRIVERS = {"11": 450, "12": 525, "13": 580}
"""For each major version of CUDA."""
_CARDS = {50: "Maxwell", 60: "Pascal", 70: "Volta", 75: "Turing", 80: "Ampere", 90: "Hopper"}
_REMEDY = (
    "Install a driver and a build of PyTorch that suit the card, as docs/gpu.md says. "
    'To do without the GPU, set device = "cpu" in site.toml, or give --device cpu.'
)


class _Option(Strict):
    device: DeviceName


def checked_device(name: str) -> torch.device:
    """For auto, cpu, cuda or cuda:N. A GPU has to show that it can compute."""
    name = validate(_Option, {"device": name}, "the options").device
    if name == "cpu":
        return torch.device("cpu")
    count, complaint = _visible_gpus()
    if name == "auto" and not (count or _has_nvidia_card()):
        return torch.device("cpu")
    device = torch.device("cuda", int(name.partition(":")[2] or 0))
    if not count:
        subject = "This machine has an NVIDIA card" if name == "auto" else f"The device is {name}"
        raise _unusable(f"{subject}, and PyTorch can use no GPU. {complaint}")
    if device.index >= count:
        raise FedmoreError(
            f"The device is {name}, and PyTorch sees {count} GPU(s).", "They count from cuda:0."
        )
    try:
        _try_out(device)
    except RuntimeError as error:
        problem = str(error).strip().partition("\n")[0]
        raise _unusable(f"The GPU {device} does not run PyTorch: {problem}.") from None
    _keep_results_exact()
    return device


def usable_device(name: str, tell: Callable[[str], object]) -> torch.device:
    """For a command that someone is watching, where auto may go on with the CPU and say why."""
    try:
        return checked_device(name)
    except FedmoreError as error:
        if name.lower() != "auto":
            raise
        tell(f"{error.problem} Going on with the CPU, as --device cpu would.")
        return torch.device("cpu")


def describe_device(device: torch.device) -> str:
    if device.type == "cpu":
        return "the CPU"
    card = torch.cuda.get_device_properties(device)
    return f"{device}, {card.name} with {card.total_memory / 1e9:.0f} GB"


def warm_up(threads: int) -> None:
    """Make this process ready to train, short of taking a GPU. With 0 threads, it has all cores."""
    # The first optimiser would import it, which takes seconds.
    import torch._dynamo

    allocator.keep_freed_memory()
    _keep_results_exact()
    if threads:
        torch.set_num_threads(threads)


def make_current(device: torch.device) -> None:
    """For this thread. PyTorch's optimisers would otherwise take memory on the first card too."""
    if device.type == "cuda":
        torch.cuda.set_device(device)


def release_gpu_cache() -> None:
    if torch.cuda.is_initialized():
        # An optimiser with hooks is part of a cycle.
        gc.collect()
        torch.cuda.empty_cache()


def release_memory() -> None:
    release_gpu_cache()
    allocator.release_freed_memory()


def _keep_results_exact() -> None:
    # TF32 has 10 bits of precision, which is 1 HU in a CT image. For speed there is bfloat16.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    # A repeated round should give the same update, so cuDNN may not pick its kernels by a race.
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False


def _visible_gpus() -> tuple[int, str]:
    """PyTorch tells why it sees none only in a warning, and only once."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return count, " ".join(str(each.message).partition(" (Triggered")[0] for each in caught)


def _try_out(device: torch.device) -> None:
    """cuDNN and cuBLAS support fewer cards than the driver does."""
    make_current(device)
    image = torch.ones(1, 1, 8, 8, device=device)
    square = torch.conv2d(image, image[..., :3, :3])[0, 0]
    torch.mm(square, square).sum().item()


def _has_nvidia_card() -> bool:
    """By the bus, which shows it even with no driver. Hiding it by CUDA's variable is a choice."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in {"", "-1"}:
        return False
    return any(
        (card / "vendor").read_text().startswith(_NVIDIA)
        and (card / "class").read_text().startswith(_DISPLAY_CLASS)
        for card in SYSTEM.glob("bus/pci/devices/*")
    )


def _unusable(problem: str) -> FedmoreError:
    version = SYSTEM / "module/nvidia/version"
    driver = f"Driver {version.read_text().strip()}" if version.exists() else "No NVIDIA driver"
    return FedmoreError(f"{problem.strip()} {_needs()} {driver} is loaded.", _REMEDY)


def _needs() -> str:
    build = f"PyTorch {torch.__version__}"
    if not (cuda := torch.version.cuda):
        return f"{build} is built without CUDA."
    oldest = _OLDEST_DRIVERS.get(cuda.partition(".")[0])
    driver = f"driver {oldest} or later" if oldest else "a driver for that version"
    # The public `get_arch_list` is empty whenever no GPU works.
    flags = torch._C._cuda_getArchFlags() or ""
    levels = sorted({int(f.split("_")[1].rstrip("af")) for f in flags.split()})
    listed = ", ".join(f"{n / 10:.1f}" + (f" ({_CARDS[n]})" if n in _CARDS else "") for n in levels)
    cards = f"a card of the generation of compute capability {listed}"
    return f"{build} is built for CUDA {cuda}. It needs {driver}, and {cards}."
