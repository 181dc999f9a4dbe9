"""Local training: the key holder encrypts, and the keyless engine computes."""

import hashlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedmore.more.cipher import WEIGHT_COVER, Cipher
from fedmore.more.ciphertext import Ciphertext
from fedmore.more.eigen import EigenEngine, LaneResult, Program, require_finite
from fedmore.more.key import SharedKey
from fedmore.more.matrix import MatrixEngine
from fedmore.more.randomness import RandomState
from site_agent.storage.samples import Samples
from tasks.base import Infer, Task, Tensors, even_groups, even_sizes
from tasks.catalogue import Split
from tasks.nn.layered import LayeredTask

_ROWS_AT_A_TIME = 2048
_PATIENTS_AT_A_TIME = 512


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
        encrypt, probe = partial(self._cipher.encrypt_each, cover=WEIGHT_COVER), self._cipher.probe
        self.engine: EigenEngine | MatrixEngine
        if isinstance(task, LayeredTask) and task.settings.engine == "matrix":
            self.engine = MatrixEngine(task, probe, encrypt(weights), seed)
        else:
            real = {name: value for name, value in weights.items() if _is_real(value)}
            structure = {name: value for name, value in weights.items() if name not in real}
            self.engine = EigenEngine(program or task, probe, encrypt(real), seed, structure)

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


def _is_real(values: torch.Tensor) -> bool:
    # A sum is finite only if all its terms are, and takes a tenth of the time of looking at each.
    return values.is_floating_point() and bool(values.sum().isfinite() or values.isfinite().all())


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
    random, count = np.random.default_rng(seed), dataset.count("train")
    for _ in range(task.settings.local_epochs):
        order = random.permutation(count)
        if rows := dataset.stacked("train"):
            yield from _batches_of(rows, order, task.batch_size_for(count))
        else:
            for group in even_groups(
                dataset.samples("train", order), count, task.batch_size_for(count)
            ):
                yield task.collate([task.augment(sample, random) for sample in group])


def tuned(task: Task[Any], infer: Infer, dataset: Samples, fewest: int) -> Tensors:
    """What the task sets from validation data, or from training data where that is too little."""
    if not task.settings.local_epochs:
        return {}
    split: Split = "validation" if len(set(dataset.patients("validation"))) >= fewest else "train"

    def batches() -> Iterator[Tensors]:
        order = np.arange(count := dataset.count(split))
        if rows := dataset.stacked(split):
            yield from _batches_of(rows, order, _ROWS_AT_A_TIME)
        else:
            groups = even_groups(dataset.samples(split, order), count, task.batch_size_for(count))
            yield from map(task.collate, groups)

    return task.tune(infer, batches())


def _batches_of(rows: Tensors, order: NDArray[np.int64], size: int) -> Iterator[Tensors]:
    for numbers in torch.from_numpy(order).split(even_sizes(len(order), size)):
        yield {name: array.index_select(0, numbers) for name, array in rows.items()}


def local_statistics(task: Task[Any], dataset: Samples, fewest: int = 1) -> torch.Tensor:
    """The mean over this site's training samples. Weighted by their number, it gives everyone's.

    One that fewer than `fewest` patients have a part in is left at zero.
    """
    patients = np.unique(dataset.patients("train"), return_inverse=True)[1]
    total, having = torch.zeros(2, task.statistics_size, dtype=torch.float64)
    # A patient's samples stay in one group, so that each patient is counted once.
    for group in range(patients.max() // _PATIENTS_AT_A_TIME + 1):
        numbers = np.flatnonzero(patients // _PATIENTS_AT_A_TIME == group)
        if rows := dataset.stacked("train"):
            values = torch.vmap(task.statistics)({n: array[numbers] for n, array in rows.items()})
        else:
            values = torch.stack(list(map(task.statistics, dataset.samples("train", numbers))))
        owners = torch.from_numpy(patients[numbers] % _PATIENTS_AT_A_TIME)
        parts = torch.zeros(_PATIENTS_AT_A_TIME, len(total))
        having += parts.index_add_(0, owners, (values != 0).float()).count_nonzero(0)
        total += values.sum(0)
    return torch.where(having >= fewest, total / len(patients), 0)


def with_statistics(task: Task[Any], weights: Tensors, means: torch.Tensor) -> Tensors:
    model = build_model(task)
    model.load_state_dict(weights)
    task.adopt_statistics(model, means)
    # Tied weights would share their memory, which safetensors refuses.
    return {name: value.clone() for name, value in model.state_dict().items()}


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
