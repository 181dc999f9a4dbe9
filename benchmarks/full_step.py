"""One training step on ciphertext at the thesis's full size, of the task that is named: ct or dbt.

It needs 'fedmore data weights vgg16' first.
"""

import sys
import time
from typing import Any

import psutil

from benchmarks.support.batches import synthetic_batch
from benchmarks.support.federation import peak_memory
from fedmore.more.key import SharedKey
from fedmore.system import allocator
from site_agent.training.device import choose_device, describe_device
from site_agent.training.encrypted import EncryptedModel
from site_agent.training.trainer import initial_weights

SETTINGS: dict[str, dict[str, Any]] = {
    "ct": {"method": "pd-wgan"},
    "dbt": {"batch_size": 1, "patches": 1},
}


def main(name: str) -> None:
    allocator.keep_freed_memory()
    task, batch = synthetic_batch({"task": name, "preset": "full", **SETTINGS[name]})
    task.require_resources()
    device, weights = choose_device("auto"), initial_weights(task, seed=0)
    began = time.perf_counter()
    trained = EncryptedModel(task, SharedKey.generate(), weights, device).train([batch], progress=0)
    moved = max((trained[name].cpu() - weights[name]).abs().max().item() for name in weights)
    shapes = [tuple(value.shape) for value in batch.values()]
    print(
        f"{describe_device(device)} One step of {name} on {shapes}: "
        f"{time.perf_counter() - began:.0f} s, {peak_memory(psutil.Process()) / 1e9:.1f} GB at the "
        f"peak; weights moved by {moved:.0e}"
    )


if __name__ == "__main__":
    main(sys.argv[1])
