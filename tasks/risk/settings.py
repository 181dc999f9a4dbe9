from types import MappingProxyType
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from tasks.settings import BINARY_SCORES, BatchSize, LearningRate
from tasks.tabular.settings import Column, TableSettings

SGD = {"method": "sgd", "rounds": 30, "local_epochs": 2, "strategy": "scaffold", "bends": True}

_BINARY = (*BINARY_SCORES, "brier", "calibration_error")
_NUMERIC = ("r2", "rmse", "mae", "loss")


class RiskSettings(TableSettings):
    scores = tuple(dict.fromkeys(_BINARY + _NUMERIC))
    outcome_settings = ("target", "target_kind")
    only_for_sgd = (*TableSettings.only_for_sgd, "batches", "hidden_units", "weight_decay")
    shape_the_model = (*TableSettings.shape_the_model, "method", "hidden_units", "target_kind")
    carry_over = ("target", "threshold", *TableSettings.carry_over)
    question_settings = ("target", *TableSettings.question_settings, "threshold")
    oldest_version = 1
    in_version_1 = MappingProxyType(SGD | {"strategy": "fedavg"})

    task_version: int = 2
    target: Column = "label"
    """The column with the outcome."""
    target_kind: Literal["binary", "number"] = "binary"
    """binary or number. It is inferred from the data or the offers."""
    method: Literal["newton", "sgd"] = "newton"
    """newton gives the pooled fit. sgd has other defaults, and is taken if a setting is given that
    only it has."""
    threshold: float | None = Field(default=None, gt=0, lt=1)
    """The risk above which a row is called positive. Left out, validation data decides."""
    batch_size: BatchSize | None = None  # type: ignore[assignment]
    """For sgd: samples in each step. Left out, it follows from `batches`."""
    batches: int = Field(default=16, ge=1, le=100_000)
    """For sgd: steps in each pass over a site's data, so that sites of any size take as many."""
    learning_rate: LearningRate = 0.2
    hidden_units: int = Field(default=0, ge=0, le=4096)
    """For sgd: the size of a hidden layer; 0 for logistic regression."""
    weight_decay: float = Field(default=0.005, ge=0, le=10)
    """For sgd: how strongly weights are drawn towards zero."""

    @property
    def number_column(self) -> str:
        return "" if self.is_binary else self.target

    @property
    def is_binary(self) -> bool:
        return self.target_kind == "binary"

    @property
    def is_newton(self) -> bool:
        return self.method == "newton"

    @model_validator(mode="before")
    @classmethod
    def _fill_in_for_the_method(cls, values: dict[str, Any]) -> dict[str, Any]:
        implied = "sgd" if values.keys() & set(cls.only_for_sgd) else "newton"
        is_sgd = values.get("method", implied) == "sgd" and not cls.asks_for_version_1(values)
        return SGD | values if is_sgd else values

    @model_validator(mode="after")
    def _suits_the_outcome(self) -> Self:
        if not self.is_binary and (self.threshold or not self.is_newton):
            raise ValueError("target_kind: a number needs method=newton, and has no threshold")
        if self.ridge is not None and not self.is_newton:
            raise ValueError("ridge: it needs method=newton; sgd has weight_decay")
        if not self.is_binary and self.best_by not in {"", *_NUMERIC}:
            raise ValueError(f"best_by: a numeric outcome has {', '.join(_NUMERIC)}")
        return self

    def choosing_from(self, binary: list[str], numeric: list[str]) -> dict[str, Any]:
        is_settled = "target" in self.model_fields_set or self.target in binary + numeric
        target = self.target if is_settled else next(iter(binary + numeric), self.target)
        chosen = {"target": target} if target != self.target else {}
        return chosen | ({"target_kind": "number"} if target in numeric else {})
