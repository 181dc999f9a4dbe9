"""Local training: the key holder encrypts, and the keyless engine computes."""

import hashlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from fedmore.more.cipher import WEIGHT_COVER, Cipher
from fedmore.more.ciphertext import Ciphertext
from fedmore.more.eigen import EigenEngine, LaneResult, Program, require_finite
from fedmore.more.key import SharedKey
from fedmore.more.matrix import MatrixEngine
from fedmore.more.randomness import RandomState
from site_agent.storage.samples import Samples
from tasks.base import Task, Tensors, even_groups
from tasks.nn.layered import LayeredTask


class EncryptedModel:
    """A task's model in the engine. Weights, inputs and targets reach it only as ciphertext."""

    def __init__(
        self,
        task: Task[Any],
        key: SharedKey,
        weights: Tensors,
        device: torch.device,
        seed: int = 0,
        program: Program | None = None,
    ) -> None:
        self._on_gpu = device.type == "cuda"
        self._cipher = Cipher(key, task.settings.more_order, device)
        encrypted = self._cipher.encrypt_each(weights, WEIGHT_COVER)
        self.engine: EigenEngine | MatrixEngine
        if isinstance(task, LayeredTask) and task.settings.engine == "matrix":
            self.engine = MatrixEngine(task, self._cipher.probe, encrypted, seed)
        else:
            self.engine = EigenEngine(program or task, self._cipher.probe, encrypted, seed)

    def train(self, batches: Iterable[Tensors], progress: float) -> Tensors:
        self.engine.begin_training(progress)
        for batch in prefetched(batches, pin=True) if self._on_gpu else batches:
            self.step(batch)
        return self._decrypt(self.engine.weights())

    def step(self, batch: Tensors) -> None:
        self.engine.train_step(self._cipher.encrypt_each(batch))

    def infer(self, inputs: Tensors) -> Tensors:
        outputs = self._decrypt(self.engine.infer(self._cipher.encrypt_each(inputs)))
        return {name: value.cpu() for name, value in outputs.items()}

    def _decrypt(self, result: list[LaneResult] | dict[str, Ciphertext]) -> Tensors:
        if isinstance(result, list):
            return self._cipher.pick(result).unwrap()
        return require_finite({name: self._cipher.decrypt(value) for name, value in result.items()})


def build_model(task: Task[Any]) -> torch.nn.Module:
    """For its shape. It leaves the process's random state as it was."""
    with RandomState(task.settings.seed, torch.device("cpu")).active():
        return task.build_model()


def initial_weights(task: Task[Any], seed: int) -> Tensors:
    with RandomState(seed, torch.device("cpu")).active():
        model = task.build_model()
        task.initialise(model)
    return model.state_dict()


def round_seed(task: Task[Any], site: str, round_number: int) -> int:
    """The same for a site's round however often it is repeated, so a restart changes nothing."""
    digest = hashlib.sha256(f"{task.settings.seed}/{site}/{round_number}".encode()).digest()
    return int.from_bytes(digest[:7], "big")


def training_batches(task: Task[Any], dataset: Samples, seed: int) -> Iterator[Tensors]:
    random = np.random.default_rng(seed)
    for _ in range(task.settings.local_epochs):
        samples = dataset.samples("train", random.permutation(dataset.count("train")))
        for group in even_groups(samples, dataset.count("train"), task.settings.batch_size):
            yield task.collate([task.augment(sample, random) for sample in group])


def local_statistics(task: Task[Any], dataset: Samples, fewest: int = 1) -> torch.Tensor:
    """The mean over this site's training samples. Weighted by their number, it gives everyone's.

    One that fewer than `fewest` patients have a part in is left at zero.
    """
    patients = dataset.patients("train")
    has_part: dict[str, torch.Tensor] = {}
    total = torch.zeros(task.statistics_size, dtype=torch.float64)
    for patient, sample in zip(
        patients, dataset.samples("train", range(len(patients))), strict=True
    ):
        total += (values := task.statistics(sample))
        has_part[patient] = (values != 0) | has_part.get(patient, False)
    return total * (torch.stack(list(has_part.values())).sum(0) >= fewest) / len(patients)


def with_statistics(task: Task[Any], weights: Tensors, means: torch.Tensor) -> Tensors:
    model = build_model(task)
    model.load_state_dict(weights)
    task.adopt_statistics(model, means)
    return model.state_dict()


def prefetched(batches: Iterable[Tensors], pin: bool) -> Iterator[Tensors]:
    """One batch ahead, on a thread. A copy from pinned memory need not be waited for."""
    remaining = iter(batches)

    def fetch() -> Tensors | None:
        batch = next(remaining, None)
        return (
            {name: value.pin_memory() for name, value in batch.items()} if batch and pin else batch
        )

    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(fetch)
        while batch := ahead.result():
            ahead = pool.submit(fetch)
            yield batch
