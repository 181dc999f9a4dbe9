"""From a site's totals to figures that the coordinator may have. No figure leaves any other way."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from fedmore.protocol.figures import Figures, significant
from fedmore.protocol.messages import COUNT_STEP
from fedmore.protocol.settings import JobSettings
from fedmore.totals import Totals, pool
from fedmore.validation import Model
from site_agent.policy.contributions import min_sites
from site_agent.seal.receipt import Thresholds
from site_agent.settings import SiteSettings
from site_agent.training.scoring import Part

TOO_FEW = "It has too few patients in that split to report on (min_samples)."
NO_RECORD = "It has lost its record of the patients that trained this model, as after a restore."


def thresholds_of(settings: SiteSettings) -> Thresholds:
    return Thresholds(
        min_samples=settings.min_samples, min_cell=settings.min_cell, exact=settings.exact_figures
    )


def strictest(each: Sequence[Thresholds]) -> Thresholds:
    """A sum is published by the rules of its most careful site, whichever site opens it."""
    return Thresholds(
        min_samples=max(rules.min_samples for rules in each),
        min_cell=max(rules.min_cell for rules in each),
        exact=all(rules.exact for rules in each),
    )


def fewest_sites(settings: SiteSettings, job: JobSettings) -> int:
    """In a sum that holds this site's totals."""
    return 1 if settings.share_site_figures else min_sites(settings, job)


def fewest_with_a_value(settings: SiteSettings, dataset: str) -> int:
    """For a statistic of a column that a job has chosen. Other tasks' statistics stand together."""
    offer = settings.data[dataset].offer
    return settings.min_samples if offer and offer.columns else 1


def releasable(parts: Iterable[Part], rules: Thresholds) -> tuple[Totals | None, list[str]]:
    """The totals that may be sealed, if any, and the classes that were too rare to stay in them."""
    patients, settled, doubtful = Counter[str](), list[Totals](), []
    for part in parts:
        totals = part.counted()
        patients.update(own := Counter(totals.patients_by_class()))
        # Only the few parts with a class that may turn out rare are kept apart.
        if any(patients[name] < rules.min_cell for name in +own):
            doubtful.append(part)
        else:
            settled = [pool([*settled, totals])]
    rare = [name for name, count in patients.items() if 0 < count < rules.min_cell]
    if not (settled or doubtful):
        return None, rare
    totals = pool([*settled, *(part.counted(without=rare) for part in doubtful)])
    return totals if totals.patients >= _fewest_patients(rules) else None, rare


def publish(totals: Totals, rules: Thresholds) -> Figures:
    """Metrics come from the fine bins. Only then are the curves' bins merged, and all rounded."""
    return rounded(totals.figures(_fewest_patients(rules), rules.min_cell), rules)


def rounded(figures: Model, rules: Thresholds) -> Model:
    return figures if rules.exact else figures.model_validate(_rounded(figures.model_dump()))


def published_count(count: int, rules: Thresholds) -> int:
    return count if rules.exact else int(_rounded(count))


def _fewest_patients(rules: Thresholds) -> int:
    return max(rules.min_samples, rules.min_cell)


def _rounded(value: Any) -> Any:
    """Every number, wherever it stands, so that a new kind of figure cannot be overlooked."""
    if isinstance(value, bool | str | None):
        return value
    if isinstance(value, int):
        return COUNT_STEP * round(value / COUNT_STEP)
    if isinstance(value, float):
        return significant(value)
    if isinstance(value, dict):
        return {name: _rounded(item) for name, item in value.items()}
    items: Iterable[Any] = value
    return list(map(_rounded, items))
