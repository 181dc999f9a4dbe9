"""VGG's convolutions with ImageNet weights, which an administrator fetches and a job only reads."""

import os
from functools import cache
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from fedmore.errors import FedmoreError, suggest
from fedmore.system.files import private_folder, write_atomically

BLOCKS = {"vgg16": (2, 2, 3, 3, 3), "vgg19": (2, 2, 4, 4, 4)}

WIDTHS = (64, 128, 256, 512, 512)


def weights_file(name: str) -> Path:
    if name not in BLOCKS:
        raise FedmoreError(f"There is no network called {name!r}.", suggest(name, BLOCKS))
    folder = Path(os.environ.get("FEDMORE_WEIGHTS_DIR", "~/.fedmore/weights")).expanduser()
    return folder / f"{name}.safetensors"


def require_weights(name: str) -> None:
    """Its message names no path, since it goes to the operator."""
    if not weights_file(name).is_file():
        raise FedmoreError(
            f"The pretrained weights of {name} are not installed.",
            f"The site's administrator can run 'fedmore data weights {name}'.",
        )


def install_weights(name: str, source: Path | None) -> Path:
    """Keep the convolutions of timm's checkpoint, from a file or else from the Hugging Face Hub."""
    target, features = weights_file(name), _build(name)
    source = source or _download(name)
    try:
        with safe_open(source, "pt") as file:
            features.load_state_dict(
                {n: file.get_tensor(f"features.{n}") for n in features.state_dict()}
            )
    except (SafetensorError, RuntimeError):
        raise FedmoreError(
            f"{source} does not hold the weights of {name}.",
            f"It should be model.safetensors of timm/{name}.tv_in1k.",
        ) from None
    private_folder(target.parent)
    write_atomically(target, safetensors.torch.save(features.state_dict()))
    return target


@cache
def load_features(name: str, device: torch.device) -> nn.Sequential:
    """Up to the last convolution, frozen. It is no part of the federated model."""
    require_weights(name)
    # Building it must not draw on the random state of the model that happens to ask first.
    with torch.device("meta"):
        features = _build(name)
    weights = safetensors.torch.load_file(weights_file(name), str(device))
    features.load_state_dict(weights, assign=True)
    return features.requires_grad_(False)


def _build(name: str) -> nn.Sequential:
    layers: list[nn.Module] = []
    inputs = 3
    for count, width in zip(BLOCKS[name], WIDTHS, strict=True):
        for _ in range(count):
            layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU()]
            inputs = width
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers[:-2])


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    repository = f"timm/{name}.tv_in1k"
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:
        raise FedmoreError(
            f"Cannot download {repository} from the Hugging Face Hub ({type(error).__name__}).",
            "Fetch its model.safetensors on another machine, and give it with --file.",
        ) from None
