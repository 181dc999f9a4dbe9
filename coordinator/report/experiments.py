"""Jobs gathered for a report. The folds of one cross-validation are one experiment."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from coordinator.quorum import in_agreement
from fedmore.errors import FedmoreError
from fedmore.status import FEDERATED, POOLED, JobRecord, Result, local_model
from fedmore.totals import Totals, pool

OWN = "alone"
"""Each site's own model at that site."""


@dataclass(frozen=True)
class Experiment:
    title: str
    records: Sequence[JobRecord]

    @property
    def settings(self) -> dict[str, Any]:
        return _without_fold(self.records[0])

    @property
    def synthetic(self) -> bool:
        return any(record.status.synthetic for record in self.records)

    @property
    def data(self) -> str:
        """What the results are on."""
        evaluation = self.records[0].status.evaluation
        split = evaluation.split if evaluation else "test"
        return f"{'synthetic ' * self.synthetic}{split} data"

    @property
    def coverage(self) -> str:
        """How much of a cross-validation the results are from."""
        if (folds := self.settings.get("folds", 1)) == 1:
            return ""
        done = sum(bool(record.results) for record in self.records)
        return f", over {folds} folds" if done == folds else f", over only {done} of {folds} folds"

    @property
    def outsiders(self) -> set[str]:
        """The sites that tested the model and did not train it."""
        trainers = {site for record in self.records for site in record.contributors}
        return set(self.sites) - trainers if trainers else set()

    @cached_property
    def results(self) -> dict[str, dict[str, Totals]]:
        """By model and site, summed over the folds."""
        known = [result for record in self.records for result in record.results]
        forms = {index: result.totals.form for index, result in enumerate(known) if result.totals}
        parts: dict[str, dict[str, list[Totals]]] = defaultdict(lambda: defaultdict(list))
        for result in (known[index] for index in sorted(in_agreement(forms))):
            for model in [result.model, *[OWN] * (result.model == local_model(result.site))]:
                parts[model][result.site] += [result.totals] if result.totals else []
        order = sorted(parts, key=lambda model: (model != FEDERATED, model != POOLED, model))
        return {model: {s: pool(t) for s, t in sorted(parts[model].items())} for model in order}

    @property
    def sites(self) -> list[str]:
        return sorted({site for by_site in self.results.values() for site in by_site})

    @property
    def gaps(self) -> list[Result]:
        return [result for record in self.records for result in record.results if result.reason]

    def overall(self, model: str = FEDERATED) -> Totals | None:
        """None for a model that some site has not scored, whose figure would not compare."""
        by_site = self.results.get(model, {})
        is_whole = by_site and by_site.keys() >= self.results.get(FEDERATED, {}).keys()
        return pool(by_site.values()) if is_whole else None


def gather(records: Iterable[JobRecord]) -> list[Experiment]:
    groups: dict[str, list[JobRecord]] = defaultdict(list)
    for record in records:
        status = record.status
        is_fold = status.settings.get("fold") and not status.evaluation
        group = groups[json.dumps(_without_fold(record), sort_keys=True) if is_fold else status.job]
        if twin := next((r for r in group if r.status.settings == status.settings), None):
            raise FedmoreError(
                f"{twin.status.job} and {status.job} test on the same patients.", "Name only one."
            )
        group.append(record)
    settings = [_without_fold(group[0]) for group in groups.values()]
    titles = [_differences(own, settings) for own in settings]
    return [
        Experiment(title if title and titles.count(title) == 1 else _name(group), group)
        for title, group in zip(titles, groups.values(), strict=True)
    ]


def _name(group: Sequence[JobRecord]) -> str:
    return group[0].status.job + f" to {group[-1].status.job}" * (len(group) > 1)


def _without_fold(record: JobRecord) -> dict[str, Any]:
    return {name: value for name, value in record.status.settings.items() if name != "fold"}


def _differences(own: Mapping[str, Any], everyone: Sequence[Mapping[str, Any]]) -> str:
    chosen = (name for name in own if name not in {"start_aggregate", "ancestors"})
    names = [name for name in chosen if any(other.get(name) != own[name] for other in everyone)]
    return ", ".join(f"{name}={own[name]}" for name in names) if len(names) <= 3 else ""
