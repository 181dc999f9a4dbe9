"""One training step's time and memory: TASK [KEY=VALUE]... [--whole]

It runs on a GPU if there is one. With --whole a CPU takes the batch at once, as a GPU tries to.
The method pd-wgan needs 'fedmore data weights vgg16' first.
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
from tasks.nn import memory


def main(name: str, *assignments: str) -> None:
    if "--whole" in assignments:
        memory.MOST_PIXELS_ON_A_CPU, assignments = sys.maxsize, assignments[:-1]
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
