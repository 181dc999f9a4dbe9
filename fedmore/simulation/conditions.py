"""How a simulated federation falls short of an ideal one."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from fedmore.errors import FedmoreError
from fedmore.validation import Strict
from site_agent.settings import DataSource
from tasks.catalogue import Catalogue, Split, position_of
from tasks.splits import only_patients

CONDITIONS_FILE = "conditions.json"

Concentration = Annotated[float, Field(ge=0.01, le=1e6)]


class Conditions(Strict):
    label_skew: Concentration | None = None
    size_skew: Concentration | None = None
    dropout: float = Field(default=0, ge=0, lt=1)
    lag: dict[str, Annotated[float, Field(ge=0, le=86_400)]] = Field(default_factory=dict)
    sites: tuple[str, ...] = ()
    seed: int = 0
    """Fixes the skews."""

    @property
    def is_skewed(self) -> bool:
        return bool(self.label_skew or self.size_skew)

    @property
    def is_unreliable(self) -> bool:
        return bool(self.dropout or self.lag)

    def share_of(self, source: DataSource, whole: Catalogue) -> Catalogue:
        if not self.is_skewed:
            return source.share_of(whole)
        return skewed_part(whole, *source.part, self.label_skew, self.size_skew, self.seed)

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


def skewed_part(
    catalogue: Catalogue,
    index: int,
    parts: int,
    labels: float | None,
    sizes: float | None,
    seed: int,
) -> Catalogue:
    """With shares from Dirichlet distributions (Hsu, Qi and Brown 2019), alike in every split.

    `labels` and `sizes` are their concentrations. Each part has a training patient at least.
    """
    firsts = {record.patient: record for record in reversed(catalogue.records)}
    if labels and not all("label" in record.fields for record in firsts.values()):
        raise FedmoreError("This task's data has no labels to skew.", "Skew the sizes alone.")
    ordered = sorted(firsts, key=position_of)
    seeded = [patient for patient in ordered if firsts[patient].split == "train"][:parts]
    groups: dict[str, dict[Split | None, list[str]]] = defaultdict(lambda: defaultdict(list))
    for patient in (patient for patient in ordered if patient not in seeded):
        groups[firsts[patient].fields.get("label", "")][firsts[patient].split].append(patient)

    random = np.random.default_rng(seed)
    by_size = random.dirichlet([sizes] * parts) if sizes else np.ones(parts)
    kept = set(seeded[index - 1 : index])
    for label in sorted(groups):
        shares = by_size * (random.dirichlet([labels] * parts) if labels else 1) + 1e-300
        ends = np.cumsum([0, *shares / shares.sum()])[index - 1 : index + 1]
        for patients in groups[label].values():
            kept.update(patients[slice(*np.round(ends * len(patients)).astype(int))])
    return only_patients(catalogue, kept)
