"""The CPU or GPU that a site trains on."""

import torch

from fedmore.errors import FedmoreError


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
