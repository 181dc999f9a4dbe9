"""Scoring a split, so that the totals know which samples are one patient's."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fedmore.totals import Totals, pool
from site_agent.storage.samples import Samples
from tasks.base import Infer, Score, Task, Tensors
from tasks.catalogue import Split

_TUNING_SAMPLES = 8
_TUNING_SPLITS: tuple[Split, ...] = ("validation", "train", "test")


@dataclass(frozen=True)
class Part:
    totals: Totals
    is_one_patient: bool
    """Otherwise each sample is another patient's."""

    def counted(self, without: Collection[str] = ()) -> Totals:
        totals = self.totals.without(without) if without else self.totals
        return totals.of_one_patient() if self.is_one_patient else totals


def score(
    task: Task[Any], infer: Infer, data: Samples, split: Split, baselines: Score | None = None
) -> Iterator[Part]:
    def totals_of(group: Sequence[Tensors]) -> Totals:
        found = [task.evaluate(infer, group), *([baselines(group)] if baselines else [])]
        if not isinstance(found[0], Totals):
            raise TypeError("the task's 'evaluate' must return totals, such as MeanTotals.count()")
        return pool(found)

    def groups(numbers: Sequence[int]) -> Iterator[list[Tensors]]:
        return task.group_for_evaluation(data.samples(split, numbers), len(numbers))

    by_patient = defaultdict(list)
    for number, patient in enumerate(data.patients(split)):
        by_patient[patient].append(number)
    for numbers in (numbers for numbers in by_patient.values() if numbers[1:]):
        yield Part(pool(map(totals_of, groups(numbers))), True)
    for group in groups([numbers[0] for numbers in by_patient.values() if not numbers[1:]]):
        if (totals := totals_of(group)).samples == len(group):
            yield Part(totals, False)
        else:
            # The task counts something else, such as pixels, which must not pass for patients.
            yield from (Part(totals_of([sample]), True) for sample in group)


def pooled(parts: Iterable[Part]) -> Totals:
    return pool(part.counted() for part in parts)


def tuned_baselines(task: Task[Any], data: Samples, device: torch.device) -> Score | None:
    """Tuned on samples spread over the validation data, or the training data if there is none.

    A site that only evaluates has neither, so its baselines have the advantage of its test data.
    """
    split = next(split for split in _TUNING_SPLITS if data.count(split))
    chosen = np.unique(np.linspace(0, data.count(split) - 1, _TUNING_SAMPLES).round().astype(int))
    return task.baselines(list(data.samples(split, chosen)), device)
