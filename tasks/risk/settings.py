from collections.abc import Collection
from types import MappingProxyType
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fedmore.errors import FedmoreError, suggest
from fedmore.protocol.offers import TableOffer
from fedmore.protocol.settings import CommaSeparated, Rounds
from tasks.intake.names import (
    IDENTIFIERS,
    PATIENT_COLUMNS,
    RECORD_COLUMNS,
    SPLIT_COLUMNS,
    category_name,
    column_name,
    synonym,
    without_synonyms,
)
from tasks.settings import (
    BINARY_SCORES,
    BatchSize,
    LearningRate,
    LocalEpochs,
    StrategyName,
    TaskSettings,
)

LABELS = ("negative", "positive")
NOT_PREDICTORS = {*PATIENT_COLUMNS, *RECORD_COLUMNS, *SPLIT_COLUMNS}
LONGEST = 80

_EVERY_COLUMN = "*"


def _measurement(entry: str) -> tuple[str, float]:
    text, _, number = entry.rpartition(":")
    try:
        if abs(value := float(number.replace(",", "."))) <= 1e11:
            return category_name(text or number), value
    except ValueError:
        pass
    raise ValueError("measured: write a number, or a cell's text and its number, as in '> 89:90'")


# These are only ever compared with a table's text.
_Text = Annotated[str, Field(min_length=1, max_length=LONGEST, coerce_numbers_to_str=True)]
Column = Annotated[_Text, AfterValidator(column_name)]
Category = Annotated[_Text, AfterValidator(category_name)]
Columns = Annotated[tuple[Column, ...], CommaSeparated, Field(max_length=1000)]
Categories = Annotated[tuple[Category, ...], CommaSeparated, Field(min_length=1, max_length=100)]
Cells = Annotated[
    dict[Column, Categories],
    BeforeValidator(lambda value: value if isinstance(value, dict) else {_EVERY_COLUMN: value}),
]


class RiskSettings(TaskSettings):
    scores = (*BINARY_SCORES, "brier", "calibration_error")
    shape_the_model = ("columns", "categories", "zero_is_missing", "hidden_units", "bends")
    carry_over = ("target", "positive", "negative", "missing", "measured", "patient", "threshold")
    question_settings = (*carry_over[:3], "columns", "categories", "zero_is_missing", "threshold")
    site_settings = ("patient", "missing", "measured")
    oldest_version = 1
    in_version_1 = MappingProxyType({"strategy": "fedavg"})

    task_version: int = 2
    rounds: Rounds = 30
    local_epochs: LocalEpochs = 2
    batch_size: BatchSize | None = None  # type: ignore[assignment]
    """Samples in each step. Left out, it follows from `batches`."""
    batches: int = Field(default=16, ge=1, le=100_000)
    """Steps in each pass over a site's data, so that sites of any size take equally many."""
    learning_rate: LearningRate = 0.2
    strategy: StrategyName = "scaffold"
    target: Column = "label"
    """The column with the outcome."""
    positive: Categories = ("1", "yes", "y", "true", "positive")
    """The outcomes whose risk is predicted, separated by commas."""
    negative: Categories = ("0", "no", "n", "false", "negative")
    """The other outcomes."""
    columns: Columns = ()
    """The columns that predict, separated by commas. `simulate` infers them."""
    categories: dict[Column, Categories] = Field(default_factory=dict)
    """For each of those that is no number, its values, as `categories.COLUMN=A,B,C`."""
    zero_is_missing: Columns = ()
    """Columns in which 0 stands for not measured."""
    missing: Cells = Field(default_factory=dict)
    """Codes for not measured, as `missing.COLUMN=-999,unknown`, or `missing=-999` for all."""
    measured: Cells = Field(default_factory=dict)
    """Cells that are measurements although they do not look it, as `measured.COLUMN=999`, or
    with the number to take, as `measured.age="> 89:90"`."""
    threshold: float | None = Field(default=None, gt=0, lt=1)
    """The risk above which a row is called positive. Left out, validation data decides."""
    bends: bool = True
    """Whether each number has one slope below its mean and another above."""
    hidden_units: int = Field(default=0, ge=0, le=4096)
    """The size of a hidden layer; 0 for logistic regression."""
    weight_decay: float = Field(default=0.005, ge=0, le=10)
    """How strongly weights are drawn towards zero."""

    @property
    def numeric_columns(self) -> list[str]:
        return [name for name in self.columns if name not in self.categories]

    def missing_in(self, column: str) -> tuple[str, ...]:
        measured = self.measured_in(column) if column in self.measured else ()
        shared = (code for code in self.missing.get(_EVERY_COLUMN, ()) if code not in measured)
        return *self.missing.get(column, ()), *shared

    def measured_in(self, column: str) -> dict[str, float]:
        entries = (*self.measured.get(_EVERY_COLUMN, ()), *self.measured.get(column, ()))
        return dict(map(_measurement, entries))

    @property
    def declared_columns(self) -> set[str]:
        return {*self.missing, *self.measured} - {_EVERY_COLUMN}

    @model_validator(mode="after")
    def _columns_agree(self) -> Self:
        lists = [self.columns, *self.categories.values(), self.positive + self.negative]
        if repeated := [name for names in lists for name in names if names.count(name) > 1]:
            raise ValueError(f"'{repeated[0]}' is listed twice")
        for name in self.measured:
            self.measured_in(name)
        known = NOT_PREDICTORS if self.task_version > 1 else {*IDENTIFIERS, *SPLIT_COLUMNS}
        if barred := sorted({self.target, self.patient, *known} & set(self.columns)):
            raise ValueError(f"columns: '{barred[0]}' cannot predict the outcome")
        strays = {*self.categories, *self.zero_is_missing} - set(self.columns)
        if self.columns and strays:
            raise ValueError(f"'{min(strays)}' is not one of the columns")
        return self

    def require_complete(self) -> None:
        if not self.columns:
            raise FedmoreError(
                "The task risk needs the setting columns, and categories for those with any.",
                "'fedmore job offers' lists the sites' columns, and prints the options to give.",
            )

    def using_all_of(self, *offers: TableOffer) -> dict[str, Any]:
        outcomes = [n for n in (self.target, *offers[0].outcomes) if n in offers[0].outcomes]
        target, columns = next(iter(outcomes), self.target), []
        categories: dict[str, list[str]] = {}
        for name in offers[0].columns:
            each = [offer.columns[name] for offer in offers if name in offer.columns]
            kinds = {column.kind for column in each}
            offered = sorted({value for column in each for value in column.categories})
            values = list(without_synonyms(offered))
            # Two codes work as well as a number.
            is_category = "category" in kinds or (kinds == {"either"} and len(values) > 2)
            fits = len(each) == len(offers) and not {"number", "category"} <= kinds
            if fits and name != target and (values or not is_category):
                columns.append(name)
                categories |= {name: values} if is_category else {}
        chosen: dict[str, Any] = {"target": target} if target != self.target else {}
        if self.zero_is_missing:
            chosen["zero_is_missing"] = [name for name in self.zero_is_missing if name in columns]
        codes = {name: _shared_codes(name, offers) for name in columns}
        if missing := {name: shared for name, shared in codes.items() if shared}:
            chosen["missing"] = missing
        return {**chosen, "columns": columns, "categories": categories}

    def misfit(self, offer: TableOffer) -> str | None:
        if self.target not in offer.outcomes:
            return f"It offers no outcome '{self.target}'. {_hint(self.target, offer.outcomes)}"
        if others := _unlisted(offer.outcomes[self.target], self.positive + self.negative):
            return f"Its outcome '{self.target}' also has {others}. Add to positive or negative."
        for name in self.columns:
            if not (column := offer.columns.get(name)):
                return f"It offers no column '{name}'. {_hint(name, offer.columns)}"
            if column.kind == ("number" if name in self.categories else "category"):
                remedy = "Leave out" if name in self.categories else "Give"
                return f"Its column '{name}' is {column.describe()}. {remedy} categories.{name}."
            if others := _unlisted(self.missing_in(name), column.missing):
                return f"Its column '{name}' does not declare {others} missing. Only the site can."
            if name in self.categories and (
                others := _unlisted(
                    [synonym(value, self.categories[name]) for value in column.categories],
                    self.categories[name],
                )
            ):
                return f"Its column '{name}' also has {others}. Add to categories.{name}."
        return None


def _shared_codes(name: str, offers: Collection[TableOffer]) -> list[str]:
    """For the exported model, which `predict` reads tables by."""
    return sorted(set.intersection(*(set(offer.columns[name].missing) for offer in offers)))


def _hint(name: str, offered: Collection[str]) -> str:
    return suggest(name, offered) if offered else "It offers none."


def _unlisted(offered: Collection[str], listed: Collection[str]) -> str:
    return ", ".join(f"'{value}'" for value in offered if value not in listed)
