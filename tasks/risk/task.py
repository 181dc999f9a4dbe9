"""The risk task."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from fedmore.errors import FedmoreError
from fedmore.protocol.offers import TableOffer
from fedmore.totals import RiskTotals
from tasks.base import Infer, Prediction, Task, Tensors
from tasks.catalogue import Catalogue, Record, Skipped
from tasks.intake.names import category_name, is_missing
from tasks.intake.numbers import Numbers
from tasks.intake.table_records import read_tables, records_of, unused_columns
from tasks.intake.tables import Row
from tasks.risk.data import encode, infer_columns, read_fields
from tasks.risk.model import RiskModel
from tasks.risk.offer import catalogue_within, offer_of
from tasks.risk.predict import predict
from tasks.risk.settings import LABELS, RiskSettings
from tasks.risk.synthetic import write_cohort

_INPUTS = ("values", "present", "flags")


class Risk(Task[RiskSettings]):
    synthetic_samples = 3000

    def infer_settings(self, paths: Sequence[Path]) -> dict[str, Any]:
        required = (self.settings.target, *self.settings.columns)
        tables = [table for path in paths for table in read_tables(path, required)[0]]
        return infer_columns(self.settings, tables)

    def scan(self, path: Path) -> Catalogue:
        settings = self.settings
        required = (settings.target, *settings.columns)
        tables, skipped = read_tables(path, required)
        rows = []
        for table in tables:
            skipped += unused_columns(table, required)
            numbers = Numbers(table)
            for row in table.rows:
                if label := self._outcome(row):
                    values = {f"={n}": v for n, v in read_fields(settings, row, numbers).items()}
                    rows.append((row, {"label": label, **values}))
                else:
                    skipped.append(
                        Skipped(table.path, f"only line {row.line}, which has no outcome")
                    )
        if not rows:
            raise FedmoreError(f"{path} has no row with an outcome.", f"Fill in {settings.target}.")
        return Catalogue.build(path, list(records_of(rows)), skipped)

    def make_offer(self, path: Path, outcomes: Sequence[str], fewest: int) -> TableOffer:
        return offer_of(self.settings, path, outcomes, fewest)

    def scan_offered(self, path: Path, offer: TableOffer) -> Catalogue:
        return catalogue_within(offer, self.settings, path)

    def _outcome(self, row: Row) -> str | None:
        settings, cell = self.settings, row.cells[self.settings.target]
        if category_name(cell) in settings.positive + settings.negative:
            return LABELS[category_name(cell) in settings.positive]
        if is_missing(cell):
            return None
        raise FedmoreError(
            f"{row.place}: the {settings.target} {cell!r:.60} is neither positive nor negative.",
            f"Write {settings.positive[0]} or {settings.negative[0]}, "
            "or list it in the setting positive or negative.",
        )

    def preparation(self) -> dict[str, Any]:
        return self.settings.model_dump(include={"columns", "categories", "zero_is_missing"})

    def prepare(self, record: Record) -> Iterator[Tensors]:
        # The mark keeps a column that is itself called label apart from the outcome.
        fields = {name: record.fields[f"={name}"] for name in self.settings.columns}
        target = torch.tensor([float(LABELS.index(record.fields["label"]))])
        yield encode(self.settings, fields) | {"target": target}

    def synthesise(self, folder: Path, samples: int, seed: int) -> None:
        write_cohort(folder, samples, seed)

    @property
    def statistics_size(self) -> int:
        return 3 * len(self.settings.numeric_columns)

    def statistics(self, sample: Tensors) -> Tensor:
        values = sample["values"].double()
        return torch.cat([sample["present"].double(), values, values.square()])

    def adopt_statistics(self, model: nn.Module, means: Tensor) -> None:
        cast(RiskModel, model).set_scale(*means.view(3, -1))

    def build_model(self) -> nn.Module:
        flags = sum(map(len, self.settings.categories.values()))
        return RiskModel(len(self.settings.numeric_columns), flags, self.settings.hidden_units)

    def build_optimisers(self, model: nn.Module, progress: float) -> Sequence[Optimizer]:
        # Adam would give a site whose patients differ as much say over each weight as any other.
        return [torch.optim.SGD(model.parameters(), self.learning_rate(progress))]

    def loss(self, model: nn.Module, batch: Tensors) -> Tensor:
        logits = self.infer(model, batch)["logit"]
        weights = (w for name, w in model.named_parameters() if name.endswith("weight"))
        penalty = self.settings.weight_decay / 2 * sum(w.square().sum() for w in weights)
        return functional.binary_cross_entropy_with_logits(logits, batch["target"]) + penalty

    def infer(self, model: nn.Module, inputs: Tensors) -> Tensors:
        spreads = cast(RiskModel, model).in_spreads(inputs["values"], inputs["present"])
        return {"logit": model(*(inputs[name] for name in _INPUTS)), "spreads": spreads}

    def evaluate(self, infer: Infer, samples: Sequence[Tensors]) -> RiskTotals:
        batch = self.collate(samples)
        return RiskTotals.count(infer({n: batch[n] for n in _INPUTS})["logit"], batch["target"])

    def predict(self, infer: Infer, paths: Sequence[Path]) -> Iterator[Prediction]:
        return predict(infer, self.settings, paths)
