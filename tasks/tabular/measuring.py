"""A table's columns as a description takes them."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from tasks.catalogue import Record
from tasks.intake.names import synonym
from tasks.measurements import MISSING, Categorical, Measurements
from tasks.tabular.data import Arrays, Sample
from tasks.tabular.settings import TableSettings
from tasks.tabular.table import Predictors, outcomes


def arrays_to_describe(table: Predictors) -> Arrays:
    settings, arrays = table.settings, Arrays()
    for name, listed in _categories(settings).items():
        if name == settings.outcome:
            found, codes = outcomes(settings, table.cohort, name)
            codes = codes[table.rows]
        else:
            found, codes = table.categories(name)
            found = [synonym(value, listed) for value in found]
        places = [listed.index(value) if value in listed else len(listed) for value in found[1:]]
        arrays[name] = np.array([MISSING, *places], np.int16)[codes]
    for name in {*settings.outcome_columns, *settings.columns} - arrays.keys():
        values = table[name].values()
        arrays[name] = np.where((values == 0) & (name in settings.zero_is_missing), np.nan, values)
    return arrays


def measurements_of(settings: TableSettings, records: Sequence[Record]) -> Measurements:
    samples, categories = [cast(Sample, r.fields) for r in records], _categories(settings)
    rows, arrays = np.array([sample.index for sample in samples]), samples[0].arrays
    return Measurements(
        {
            name: Categorical(categories[name], arrays[name][rows])
            if name in categories
            else arrays[name][rows]
            for name in (*settings.outcome_columns, *settings.columns)
        },
        outcomes=settings.outcome_columns,
        positive=settings.positive,
    )


def _categories(settings: TableSettings) -> dict[str, tuple[str, ...]]:
    values = settings.negative + settings.positive
    return settings.categories | ({settings.outcome: values} if settings.is_binary else {})
