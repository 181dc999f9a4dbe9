"""What all kinds of totals have in common."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from fedmore.validation import Strict

Metrics = dict[str, Any]

Count = Annotated[int, Field(ge=0, le=2**40)]
Sum = Annotated[float, Field(ge=-1e100, le=1e100)]
Names = Annotated[
    tuple[Annotated[str, Field(pattern=r"^\w{1,64}$")], ...], Field(min_length=1, max_length=256)
]


class Additive(Strict):
    """Every field but `kind` and `names` adds, element by element."""

    @property
    def form(self) -> tuple[Any, ...]:
        """Only totals of one form add up."""
        return tuple(value for name, value in self if name in {"kind", "names"})

    def __add__(self, other: Self) -> Self:
        if self.form != other.form:
            raise ValueError("These totals are of different things.")
        sums = {
            name: np.add(value, getattr(other, name)).tolist()
            for name, value in self
            if name not in {"kind", "names"}
        }
        return self.model_copy(update=sums)


def defined_ratios(ratios: dict[str, tuple[Any, Any]]) -> dict[str, float]:
    """Leaves out those that the samples do not define."""
    return {name: float(top / bottom) for name, (top, bottom) in ratios.items() if bottom}
