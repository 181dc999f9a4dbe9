"""How a simulated federation falls short of an ideal one."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from fedmore.validation import Strict
from site_agent.settings import Concentration

CONDITIONS_FILE = "conditions.json"


class Conditions(Strict):
    label_skew: Concentration | None = None
    size_skew: Concentration | None = None
    dropout: float = Field(default=0, ge=0, lt=1)
    lag: dict[str, Annotated[float, Field(ge=0, le=86_400)]] = Field(default_factory=dict)
    sites: tuple[str, ...] = ()

    @property
    def is_skewed(self) -> bool:
        return bool(self.label_skew or self.size_skew)

    @property
    def is_unreliable(self) -> bool:
        return bool(self.dropout or self.lag)

    def dropped(self, trainers: Sequence[str], quorum: int, seed: int, number: int) -> list[str]:
        """Who sits out a round. Never so many that it would have to wait for them."""
        draws = np.random.default_rng([seed, number]).random(len(trainers))
        unlucky = [trainers[index] for index in draws.argsort() if draws[index] < self.dropout]
        return unlucky[: max(len(trainers) - quorum, 0)]

    def describe(self) -> list[str]:
        skews = {"labels": self.label_skew, "sizes": self.size_skew}
        return [
            *(
                f"The sites' {what} are skewed, with Dirichlet concentration {a:g}."
                for what, a in skews.items()
                if a
            ),
            *[f"Each site sits out a round with probability {self.dropout:g}."]
            * bool(self.dropout),
            *(
                f"{site} starts each round {seconds:g} s late."
                for site, seconds in self.lag.items()
            ),
        ]
