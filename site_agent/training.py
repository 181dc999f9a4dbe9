"""Local training and evaluation: the key holder encrypts, and the keyless engine computes."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from fedmore.more.cipher import WEIGHT_COVER, Cipher
from fedmore.more.ciphertext import Ciphertext
from fedmore.more.eigen import EigenEngine, LaneResult, Program, require_finite
from fedmore.more.key import SharedKey
from fedmore.more.matrix import MatrixEngine
from fedmore.more.randomness import RandomState
from fedmore.totals import Totals, pool
from fedmore.totals.base import Additive
from site_agent.dataset import Samples
from site_agent.prefetch import prefetched
from tasks.base import Task, Tensors, even_groups
from tasks.catalogue import Split
from tasks.layered import LayeredTask

_TUNING_SAMPLES = 8
_TUNING_SPLITS: tuple[Split, ...] = ("validation", "train", "test")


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
    """The model that a job's seed gives."""
    with RandomState(task.settings.seed, torch.device("cpu")).active():
        return task.build_model()


def initial_weights(task: Task[Any]) -> Tensors:
    with RandomState(task.settings.seed, torch.device("cpu")).active():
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


def local_statistics(task: Task[Any], dataset: Samples) -> torch.Tensor:
    """The mean over this site's training samples. Weighted by their number, it gives everyone's."""
    count, total = dataset.count("train"), torch.zeros(task.statistics_size, dtype=torch.float64)
    for sample in dataset.samples("train", range(count)):
        total += task.statistics(sample)
    return total / count


def with_statistics(task: Task[Any], weights: Tensors, means: torch.Tensor) -> Tensors:
    model = build_model(task)
    model.load_state_dict(weights)
    task.adopt_statistics(model, means)
    return model.state_dict()


def evaluate(task: Task[Any], model: EncryptedModel, dataset: Samples, split: Split) -> Totals:
    count = dataset.count(split)
    groups = task.group_for_evaluation(dataset.samples(split, range(count)), count)

    def score(group: list[Tensors]) -> Totals:
        if not isinstance(totals := task.evaluate(model.infer, group), Additive):
            raise TypeError("the task's 'evaluate' must return totals, such as MeanTotals.count()")
        return totals

    return pool(map(score, groups))


def evaluate_baselines(task: Task[Any], dataset: Samples, device: torch.device) -> Totals | None:
    """Tuned on samples spread over the validation data, or the training data if there is none.

    A site that only evaluates has neither, so its baselines have the advantage of its test data.
    """
    split = next(split for split in _TUNING_SPLITS if dataset.count(split))
    chosen = np.unique(
        np.linspace(0, dataset.count(split) - 1, _TUNING_SAMPLES).round().astype(int)
    )
    test = dataset.samples("test", range(dataset.count("test")))
    return task.evaluate_baselines(list(dataset.samples(split, chosen)), test, device)
