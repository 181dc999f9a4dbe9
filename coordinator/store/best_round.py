"""Which of two rounds is better, by their published validation figures."""

from statistics import fmean

from fedmore.protocol.figures import scores
from fedmore.protocol.status import Result


def beats(new: Result, old: Result | None, name: str) -> bool:
    """A tie goes to the earlier round.

    Rounds that different sites scored are judged by the sites that show figures for both, so that
    an absence wins nothing.
    """
    if not (new.overall and name in scores(new.overall.metrics)):
        return False
    if not (old and old.overall and name in scores(old.overall.metrics)):
        return True
    values = [scores(figures.metrics)[name] for figures in (new.overall, old.overall)]
    both = [
        site
        for site in sorted(new.by_site.keys() & old.by_site.keys())
        if all(name in scores(result.by_site[site].metrics) for result in (new, old))
    ]
    if both and new.coverage.sites != old.coverage.sites:
        weights = [max(new.by_site[site].samples, 1) for site in both]
        values = [
            fmean([scores(result.by_site[site].metrics)[name] for site in both], weights)
            for result in (new, old)
        ]
    return new.overall.ranking.is_better(name, *values)
