"""One training step of the PD-WGAN at the thesis's full size, on ciphertext.

It needs 'fedmore data weights vgg16' first.
"""

import time

import numpy as np
import psutil
import torch

from benchmarks.federation import peak_memory
from fedmore import allocator
from fedmore.more.key import SharedKey
from site_agent.device import choose_device
from site_agent.training import EncryptedModel, build_model
from tasks.ct.phantoms import draw_phantom
from tasks.registry import load_task


def main() -> None:
    allocator.keep_freed_memory()
    task = load_task({"task": "ct", "preset": "full", "method": "pd-wgan"})
    task.require_resources()
    random, device = np.random.default_rng(0), choose_device("auto")
    image = torch.from_numpy(1 + draw_phantom(random).repeat(2, 0).repeat(2, 1) / 1000).float()
    batch = task.collate([task.augment({"image": image[None]}, random)])
    weights = build_model(task).state_dict()
    began = time.perf_counter()
    trained = EncryptedModel(task, SharedKey.generate(), weights, device).train([batch], progress=0)
    moved = max((trained[name].cpu() - weights[name]).abs().max().item() for name in weights)
    print(
        f"One step on {device}: {time.perf_counter() - began:.0f} s, "
        f"{peak_memory(psutil.Process()) / 1e9:.1f} GB at the peak; weights moved by {moved:.0e}"
    )


if __name__ == "__main__":
    main()
