"""The risk task."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from fedmore.protocol.offers import TableOffer
from fedmore.totals import RiskTotals
from tasks.base import Infer, Prediction, Task, Tensors, even_groups
from tasks.catalogue import Catalogue, Record
from tasks.intake.names import column_name
from tasks.intake.tables.cohort import Cohort
from tasks.risk.columns import infer_columns
from tasks.risk.data import catalogue_of, samples_of
from tasks.risk.model import RiskModel
from tasks.risk.offer import catalogue_within, offer_of
from tasks.risk.predict import predict
from tasks.risk.settings import RiskSettings
from tasks.risk.synthetic import write_cohort
from tasks.risk.table import read

_INPUTS = ("values", "present", "flags")
_SCORED_AT_A_TIME = 2048


class Risk(Task[RiskSettings]):
    synthetic_samples = 3000

    def infer_settings(self, paths: Sequence[Path]) -> dict[str, Any]:
        required = (self.settings.target, *self.settings.columns)
        first, *others = (read(self.settings, path, required)[0] for path in paths)
        tables = [table for cohort in (first, *others) for table in cohort.tables]
        return infer_columns(self.settings, Cohort(tables) if others else first)

    def scan(self, path: Path) -> Catalogue:
        return catalogue_of(self.settings, path)

    def make_offer(self, path: Path, outcomes: Sequence[str], fewest: int) -> TableOffer:
        return offer_of(self.settings, path, list(map(column_name, outcomes)), fewest)

    def scan_offered(self, path: Path, offer: TableOffer) -> Catalogue:
        return catalogue_within(offer, self.settings, path)

    def prepare(self, record: Record) -> Iterator[Tensors]:
        yield {name: rows[0] for name, rows in samples_of([record]).items()}

    def prepare_together(self, records: Sequence[Record]) -> Tensors:
        return samples_of(records)

    def batch_size_for(self, samples: int) -> int:
        # Sites that take more steps than others would have more say than their patients give them.
        return self.settings.batch_size or max(-(-samples // self.settings.batches), 2)

    def group_for_evaluation(
        self, samples: Iterator[Tensors], count: int
    ) -> Iterator[list[Tensors]]:
        return even_groups(samples, count, _SCORED_AT_A_TIME)

    def synthesise(self, folder: Path, samples: int, seed: int) -> None:
        write_cohort(folder, samples, seed)

    @property
    def statistics_size(self) -> int:
        return 3 * len(self.settings.numeric_columns) + (self.settings.task_version > 1)

    def statistics(self, sample: Tensors) -> Tensor:
        values = sample["values"].double()
        # Plus one, since it is of all patients, and not only of those who have the outcome.
        outcome = [sample["target"].double() + 1] if self.settings.task_version > 1 else []
        return torch.cat([sample["present"].double(), values, values.square(), *outcome])

    def adopt_statistics(self, model: nn.Module, means: Tensor) -> None:
        size = 3 * len(self.settings.numeric_columns)
        cast(RiskModel, model).set_scale(*means[:size].view(3, size // 3))
        for rate in means[size:] - 1:
            cast(RiskModel, model).set_rate(rate)

    def build_model(self) -> nn.Module:
        settings = self.settings
        flags = sum(map(len, settings.categories.values()))
        bends = settings.bends and settings.task_version > 1
        model = RiskModel(len(settings.numeric_columns), flags, settings.hidden_units, bends)
        if settings.task_version > 1:
            model.register_buffer("threshold", torch.tensor([0.5]))
            model.register_buffer("loss_weight", torch.ones(()))
        return model

    def build_optimisers(self, model: nn.Module, progress: float) -> Sequence[Optimizer]:
        # Adam would give a site whose patients differ as much say over each weight as any other.
        return [torch.optim.SGD(model.parameters(), self.learning_rate(progress))]

    def loss(self, model: nn.Module, batch: Tensors) -> Tensor:
        logits = model(*(batch[name] for name in _INPUTS))
        weights = (w for name, w in model.named_parameters() if name.endswith("weight"))
        penalty = self.settings.weight_decay / 2 * sum(w.square().sum() for w in weights)
        fit = functional.binary_cross_entropy_with_logits(logits, batch["target"])
        return fit * getattr(model, "loss_weight", 1) + penalty

    def infer(self, model: nn.Module, inputs: Tensors) -> Tensors:
        spreads = cast(RiskModel, model).in_spreads(inputs["values"], inputs["present"])
        threshold = spreads.new_full([1], self.settings.threshold or 0.5)
        if self.settings.task_version > 1 and not self.settings.threshold:
            threshold = model.get_buffer("threshold")
        logits = model(*(inputs[name] for name in _INPUTS))
        return {"logit": logits, "spreads": spreads, "threshold": threshold}

    def tune(self, infer: Infer, samples: Iterator[Tensors]) -> Tensors:
        """A cut at the mean of calibrated risks gives the most sensitivity plus specificity."""
        if self.settings.task_version == 1:
            return {}
        if self.settings.threshold:
            return {"threshold": torch.tensor([self.settings.threshold])}
        logits = torch.cat([infer({n: rows[n] for n in _INPUTS})["logit"] for rows in samples])
        return {"threshold": logits.sigmoid().mean(0)}

    def evaluate(self, infer: Infer, samples: Sequence[Tensors]) -> RiskTotals:
        batch = self.collate(samples)
        result = infer({name: batch[name] for name in _INPUTS})
        return RiskTotals.count(result["logit"], batch["target"], result["threshold"].item())

    def predict(self, infer: Infer, paths: Sequence[Path]) -> Iterator[Prediction]:
        return predict(infer, self.settings, paths)
