from collections.abc import Collection
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from fedmore.errors import FedmoreError, suggest
from fedmore.protocol.offers import TableOffer
from fedmore.protocol.settings import CommaSeparated, Rounds
from tasks.intake.names import PATIENT_COLUMNS, SPLIT_COLUMNS, category_name, column_name
from tasks.settings import BINARY_SCORES, BatchSize, LearningRate, LocalEpochs, TaskSettings

LABELS = ("negative", "positive")
NOT_PREDICTORS = {*PATIENT_COLUMNS, *SPLIT_COLUMNS}

# These are only ever compared with a table's text.
_Text = Annotated[str, Field(min_length=1, max_length=80, coerce_numbers_to_str=True)]
Column = Annotated[_Text, AfterValidator(column_name)]
Category = Annotated[_Text, AfterValidator(category_name)]
Columns = Annotated[tuple[Column, ...], CommaSeparated, Field(max_length=1000)]
Categories = Annotated[tuple[Category, ...], CommaSeparated, Field(min_length=1, max_length=100)]


class RiskSettings(TaskSettings):
    scores = (*BINARY_SCORES, "brier", "calibration_error")
    shape_the_model = ("columns", "categories", "zero_is_missing", "hidden_units")
    carry_over = ("target", "positive", "negative")
    question_settings = (*carry_over, "columns", "categories", "zero_is_missing")

    rounds: Rounds = 30
    local_epochs: LocalEpochs = 2
    batch_size: BatchSize = 32
    learning_rate: LearningRate = 0.2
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
    hidden_units: int = Field(default=0, ge=0, le=4096)
    """The size of a hidden layer; 0 for logistic regression."""
    weight_decay: float = Field(default=0.01, ge=0, le=10)
    """How strongly weights are drawn towards zero."""

    @property
    def numeric_columns(self) -> list[str]:
        return [name for name in self.columns if name not in self.categories]

    @model_validator(mode="after")
    def _columns_agree(self) -> Self:
        lists = [self.columns, *self.categories.values(), self.positive + self.negative]
        if repeated := [name for names in lists for name in names if names.count(name) > 1]:
            raise ValueError(f"'{repeated[0]}' is listed twice")
        if barred := sorted({self.target, *NOT_PREDICTORS} & set(self.columns)):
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
            values = sorted({value for column in each for value in column.categories})
            # Two codes work as well as a number.
            is_category = "category" in kinds or (kinds == {"either"} and len(values) > 2)
            fits = len(each) == len(offers) and not {"number", "category"} <= kinds
            if fits and name != target and (values or not is_category):
                columns.append(name)
                categories |= {name: values} if is_category else {}
        chosen: dict[str, Any] = {"target": target} if target != self.target else {}
        if self.zero_is_missing:
            chosen["zero_is_missing"] = [name for name in self.zero_is_missing if name in columns]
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
            if name in self.categories and (
                others := _unlisted(column.categories, self.categories[name])
            ):
                return f"Its column '{name}' also has {others}. Add to categories.{name}."
        return None


def _hint(name: str, offered: Collection[str]) -> str:
    return suggest(name, offered) if offered else "It offers none."


def _unlisted(offered: Collection[str], listed: Collection[str]) -> str:
    return ", ".join(f"'{value}'" for value in offered if value not in listed)
