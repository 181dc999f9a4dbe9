"""One training step of each task on ciphertext, against our plaintext and a stock PyTorch loop."""

import sys
from collections.abc import Callable
from typing import cast

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.support.batches import synthetic_batch
from benchmarks.support.timing import median_times
from fedmore.more.eigen import EigenEngine
from fedmore.more.key import SharedKey
from fedmore.system import allocator
from site_agent.training.encrypted import EncryptedModel
from site_agent.training.trainer import build_model
from tasks.angiography.model import Network
from tasks.base import Tensors
from tasks.registry import TASKS

_LATE_IN_THE_JOB = 0.9
"""Its low rate keeps a network from diverging on one batch that is repeated."""


def stock_loop(batch: Tensors) -> Callable[[], None]:
    model = torch.nn.Sequential(*Network())
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)
    frames = batch["input"].float()

    def step() -> None:
        optimiser.zero_grad()
        binary_cross_entropy_with_logits(model(frames), batch["target"]).backward()
        optimiser.step()

    return step


def measure(name: str) -> None:
    task, batch = synthetic_batch({"task": name})
    model = build_model(task)
    optimisers = task.build_optimisers(model, _LATE_IN_THE_JOB)
    encrypted = EncryptedModel(task, SharedKey.generate(), model.state_dict(), torch.device("cpu"))
    encrypted.engine.begin_training(_LATE_IN_THE_JOB)
    steps: dict[str, Callable[[], object]] = {
        "ciphertext": lambda: encrypted.step(batch),
        "our plaintext": lambda: task.train_step(model, optimisers, batch),
    }
    times = median_times(
        steps | ({"stock PyTorch": stock_loop(batch)} if name == "angiography" else {})
    )
    # A lane that had failed would have stopped costing time.
    for lane in cast(EigenEngine, encrypted.engine).weights():
        lane.unwrap()
    ours = times.pop("ciphertext")
    ratios = (
        f"{ours / seconds:.2f} times {loop} ({seconds * 1000:.3g} ms)"
        for loop, seconds in times.items()
    )
    print(f"A step of {name} on ciphertext takes {', '.join(ratios)}")


if __name__ == "__main__":
    # The stock loop gets the agent's allocator settings too, without which it is far slower.
    allocator.keep_freed_memory()
    torch.set_num_threads(1)
    for task_name in sys.argv[1:] or TASKS:
        measure(task_name)
