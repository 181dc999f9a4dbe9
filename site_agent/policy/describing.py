"""What of a site's data may go into a description, so that no figure is about a few patients."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedmore.totals.base import Counts
from site_agent.seal.receipt import Thresholds
from tasks.measurements import MISSING, Categorical, Measurements, Numbers

PATIENT = 27_720
"""A patient's weight, which up to twelve rows can share exactly."""


def weights_of(patients: Sequence[str]) -> Counts:
    _, owners, rows = np.unique(patients, return_inverse=True, return_counts=True)
    return np.asarray(PATIENT // rows[owners], np.int64)


def shown(weight: float, rules: Thresholds) -> bool:
    return weight > 0 and (rules.min_cell == 1 or weight >= rules.min_cell * PATIENT)


def thinned(found: Measurements, weights: Counts, rules: Thresholds) -> Measurements:
    """A column that too few patients have is missing. A rare category is "other", whether or not
    the job lists it, so a guess at one learns nothing."""

    def of_categories(column: Categorical) -> Categorical:
        codes, other = column.codes, len(column.values)
        if weights[codes >= 0].sum() < fewest:
            return replace(column, codes=np.full(len(codes), MISSING))
        counts = np.bincount(codes + 1, weights, other + 2)
        is_rare = np.array([False, *(not shown(count, rules) for count in counts[1:])])
        return replace(column, codes=np.where(is_rare[codes + 1], other, codes))

    def of_numbers(values: Numbers) -> Numbers:
        present = ~np.isnan(values)
        if weights[present].sum() < fewest:
            return np.full(len(values), np.nan)
        different, kinds = np.unique(values[present], return_inverse=True)
        counts = np.bincount(kinds, weights[present])
        # The mean of a column that is all but constant would give away the exceptions.
        is_varied = shown(counts.sum() - counts.max(), rules)
        return values if is_varied else np.where(present, different[counts.argmax()], np.nan)

    fewest = rules.min_samples * PATIENT if rules.min_samples > 1 else 1
    columns = {
        name: of_categories(column) if isinstance(column, Categorical) else of_numbers(column)
        for name, column in found.columns.items()
    }
    return replace(found, columns=columns)
