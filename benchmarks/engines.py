"""Our Table 5.9: training and inference in plaintext and with each engine, on random inputs."""

from collections.abc import Callable
from functools import partial

import torch

from benchmarks.support.networks import TABLE_5_5
from benchmarks.support.timing import median_times
from fedmore.more.key import SharedKey
from fedmore.system import allocator
from site_agent.training.encrypted import EncryptedModel
from site_agent.training.trainer import build_model
from tasks.base import Tensors
from tasks.registry import load_task

SHAPES = {"angiography": ((1, 256, 256), 1), "mnist": ((1, 28, 28), 10), "wbc": ((9,), 12)}


def measure(name: str) -> None:
    values = TABLE_5_5 if name == "angiography" else {"task": name}
    task, (shape, outputs) = load_task({**values, "precision": "float32"}), SHAPES[name]
    size, model = task.settings.batch_size, build_model(task)
    inputs: Tensors = {"input": torch.randn(size, *shape)}
    batch = inputs | {"target": torch.rand(size, outputs)}
    optimisers = task.build_optimisers(model, progress=0.9)
    training: dict[str, Callable[[], object]] = {
        "plaintext": lambda: task.train_step(model.train(), optimisers, batch)
    }
    inference: dict[str, Callable[[], object]] = {
        "plaintext": torch.no_grad()(lambda: task.infer(model.eval(), inputs))
    }
    for engine in ("eigen", "matrix"):
        chosen = load_task({**values, "engine": engine})
        encrypted = EncryptedModel(
            chosen, SharedKey.generate(), model.state_dict(), torch.device("cpu")
        )
        encrypted.engine.begin_training(progress=0.9)
        training[engine] = partial(encrypted.step, batch)
        inference[engine] = partial(encrypted.infer, inputs)
    for operation, calls in (("training", training), ("inference", inference)):
        times = median_times(calls)
        plain = times.pop("plaintext")
        ratios = ", ".join(
            f"{engine} {seconds / plain:.1f} times" for engine, seconds in times.items()
        )
        print(f"{name} {operation}, batch of {size}: plaintext {plain * 1000:.2f} ms, {ratios}")


if __name__ == "__main__":
    allocator.keep_freed_memory()
    torch.set_num_threads(1)
    for task_name in SHAPES:
        measure(task_name)
