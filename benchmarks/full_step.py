"""The time and memory of one training step at a preset's own batch: TASK [KEY=VALUE]...

It runs on a GPU if there is one. The method pd-wgan needs 'fedmore data weights vgg16' first.
"""

import sys
import time

import psutil
import torch

from benchmarks.support.batches import synthetic_batch
from benchmarks.support.federation import peak_memory
from fedmore.more.key import SharedKey
from site_agent.training.device import checked_device, describe_device, warm_up
from site_agent.training.encrypted import EncryptedModel
from site_agent.training.trainer import build_model


def main(name: str, *assignments: str) -> None:
    warm_up(threads=0)
    task, batch = synthetic_batch({"task": name, **dict(a.split("=") for a in assignments)})
    device, weights = checked_device("auto"), build_model(task).state_dict()
    began = time.perf_counter()
    trained = EncryptedModel(task, SharedKey.generate(), weights, device).train([batch], progress=0)
    moved = max((trained[name] - weights[name]).abs().max().item() for name in weights)
    is_gpu = device.type == "cuda"
    peak = torch.cuda.max_memory_allocated(device) if is_gpu else peak_memory(psutil.Process())
    print(
        f"One step of {name} on {[tuple(value.shape) for value in batch.values()]}, in "
        f"{task.precision_on(device)} on {describe_device(device)}: "
        f"{time.perf_counter() - began:.0f} s, {peak / 1e9:.1f} GB at the peak; "
        f"weights moved by {moved:.0e}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
