"""One training step of the angiography network: stock PyTorch, our plaintext, and ciphertext."""

import statistics
import time
from collections.abc import Callable
from typing import cast

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from fedmore import allocator
from fedmore.more.eigen import EigenEngine
from fedmore.more.key import SharedKey
from site_agent.training import EncryptedModel, build_model
from tasks.angiography.model import Network
from tasks.angiography.synthetic import draw_angiogram
from tasks.base import Tensors
from tasks.registry import load_task

STEPS = 40
WARM_UP = 5


def synthetic_batch(size: int, seed: int) -> Tensors:
    labels = ["LCA", "RCA"] * (size // 2)
    random = np.random.default_rng(seed)
    frames = torch.from_numpy(np.stack([draw_angiogram(label, random) for label in labels]))[
        :, None
    ]
    standardised = (frames - frames.float().mean()) / frames.float().std()
    return {"input": standardised.half(), "target": torch.tensor([[0.0], [1.0]] * (size // 2))}


def stock_loop() -> Callable[[Tensors], object]:
    model = torch.nn.Sequential(*Network())
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)

    def step(batch: Tensors) -> None:
        optimiser.zero_grad()
        binary_cross_entropy_with_logits(model(batch["input"].float()), batch["target"]).backward()
        optimiser.step()

    return step


def measure(size: int) -> None:
    # All three get the agent's allocator settings, without which the stock loop is far slower.
    allocator.keep_freed_memory()
    torch.set_num_threads(1)
    task = load_task({"task": "angiography"})
    model = build_model(task)
    optimisers = task.build_optimisers(model, progress=0)
    encrypted = EncryptedModel(task, SharedKey.generate(), model.state_dict(), torch.device("cpu"))
    encrypted.engine.begin_training(progress=0)
    steps = {
        "stock PyTorch": stock_loop(),
        "our plaintext": lambda batch: task.train_step(model, optimisers, batch),
        "ciphertext": encrypted.step,
    }

    batches = [synthetic_batch(size, seed) for seed in range(2)]
    times: dict[str, list[float]] = {name: [] for name in steps}
    for index in range(WARM_UP + STEPS):
        for name, step in steps.items():
            began = time.perf_counter()
            step(batches[index % len(batches)])
            times[name].append(time.perf_counter() - began)
    # A lane that had failed would have stopped costing time.
    for lane in cast(EigenEngine, encrypted.engine).weights():
        lane.unwrap()

    medians = {name: statistics.median(seconds[WARM_UP:]) for name, seconds in times.items()}
    print(
        f"One step, batch of {size}, one thread, median of {STEPS}; both lanes trained to the end"
    )
    for name, seconds in medians.items():
        ratio = medians["ciphertext"] / seconds
        print(f"  {name:14} {seconds * 1000:6.1f} ms   ciphertext takes {ratio:.2f} times this")


if __name__ == "__main__":
    for batch_size in (8, 16):
        measure(batch_size)
