"""An ordinary PyTorch loop on FLARE's Client API. Its samples are decoded, and in memory."""

import argparse
import time
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import nvflare.client as flare
import torch
from safetensors.torch import load_file
from torch.nn.functional import binary_cross_entropy_with_logits

from fedmore.system import allocator
from tasks.angiography.augmentation import moved
from tasks.angiography.settings import AngiographySettings
from tasks.base import even_sizes
from tasks.nn.hardware import has_bfloat16


def main(folder: Path, network: str, tuned: int) -> None:
    """With `tuned`, it takes over our bfloat16, fused Adam and allocator settings."""
    flare.init()
    if tuned:
        allocator.keep_freed_memory()
    site, settings = (
        flare.get_site_name(),
        AngiographySettings(task="angiography", network="thesis"),
    )
    data, model = load_file(folder / f"{site}.safetensors"), resolve_name(network)()
    count, random = len(data["input"]), np.random.default_rng(0)
    is_mixed = bool(tuned) and has_bfloat16(torch.device("cpu"))
    while flare.is_running() and (received := flare.receive()):
        model.load_state_dict(received.params)
        optimiser = torch.optim.Adam(
            model.parameters(), settings.learning_rate, fused=bool(tuned) or None
        )
        for batch in torch.randperm(count).split(even_sizes(count, settings.batch_size)):
            frames = moved(data["input"][batch], settings, random).float()
            optimiser.zero_grad()
            with torch.autocast("cpu", enabled=is_mixed):
                loss = binary_cross_entropy_with_logits(model(frames), data["target"][batch])
            loss.backward()
            optimiser.step()
        with (folder / f"{site}.times").open("a") as times:
            times.write(f"{time.time()}\n")
        meta = {"NUM_STEPS_CURRENT_ROUND": count}
        flare.send(flare.FLModel(params=model.state_dict(), meta=meta))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--network")
    parser.add_argument("--tuned", type=int)
    main(**vars(parser.parse_args()))
