"""Cells that stand for something other than a measurement: codes for missing, and errors."""

import re
from collections.abc import Iterator

import numpy as np

from tasks.intake.tables.cohort import Column, Declared, Floats
from tasks.intake.tables.kinds import MOST_CODES
from tasks.intake.tables.table import Indices, Mask

_RUNS = [int(digit * length) for digit in "6789" for length in range(2, 10)]
_NINES = [10**length - less for length in range(2, 10) for less in (2, 3)]
_LARGE = np.array([*_RUNS, *_NINES, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99])
_CODES = np.concatenate([_LARGE, -_LARGE, -np.arange(1.0, 10), [-32768, -32767, 9]])
_ERROR = re.compile(r"#[\w/¡¿ ]+[!?]|#{3,}|#(nv|n/d|n/b)|err:\d{3}")
_FEWEST_OTHERS = 20
_NEIGHBOURS = 5


def is_error(text: str) -> bool:
    """A spreadsheet's, such as #DIV/0!, in any language."""
    return bool(_ERROR.fullmatch(text))


def look_like_codes(values: Floats) -> Mask:
    return np.isin(values, _CODES)


def spelled(number: float) -> str:
    return f"{number:.12g}"


def without_suspects(column: Column) -> Column:
    return column.declaring(Declared(tuple(map(spelled, suspected_codes(column)))))


def suspected_codes(column: Column) -> list[float]:
    """Numbers that are written as codes usually are, and do not fit in with the rest."""
    numbers, counts = column.numbers, column.number_counts
    is_candidate = look_like_codes(numbers)
    if len(numbers) <= MOST_CODES:
        # So few values are categories, or a scale such as -1, 0 and 1.
        is_candidate &= abs(numbers) > 9
    if is_candidate.all():
        return [code for code in numbers.tolist() if abs(code) > 900]
    found = {*_apart(numbers, counts, is_candidate), *_heaped(numbers, counts, is_candidate)}
    is_small = counts[~is_candidate].sum() < _FEWEST_OTHERS
    return sorted(code for code in found if abs(code) > 900 or code <= -9 or not is_small)


def _apart(numbers: Floats, counts: Indices, is_candidate: Mask) -> Iterator[float]:
    """Beyond either end of the other values, by a wide gap."""
    others = numbers[~is_candidate]
    for sign in (1, -1):
        ordered, edge = (sign * numbers)[::sign], (sign * others).max()
        width = others[-1] - others[0]
        for place in np.flatnonzero(ordered > edge):
            value, count = sign * ordered[place], counts[::sign][place]
            gap = ordered[place] - ordered[place - 1]
            is_far = gap > max(width / (4 if count > 2 else 1), 2)
            # A scale that goes below zero does so step by step.
            is_lone_negative = value < 0 <= sign * ordered[place - 1] and gap > 1 and count > 1
            # Such as 88 for a saturation, which lies below the rest and is no code there.
            if (is_far and (sign > 0 or value < 0)) or is_lone_negative:
                yield from (sign * ordered[place:]).tolist()
                break
    # Any number may be a code, if it recurs so far out.
    if len(numbers) > MOST_CODES + 2:
        for end, inner in ((0, 1), (-1, -2)):
            is_far = abs(numbers[end] - numbers[inner]) > 5 * (numbers[-2] - numbers[1])
            if is_far and counts[end] > 2 and numbers[end]:
                yield float(numbers[end])


def _heaped(numbers: Floats, counts: Indices, is_candidate: Mask) -> Iterator[float]:
    """Far more frequent than the values next to them."""
    if len(numbers) <= MOST_CODES:
        return
    for place in np.flatnonzero(is_candidate & (counts >= max(counts.sum() / 100, 5))):
        value = float(numbers[place])
        near = np.r_[max(place - _NEIGHBOURS, 0) : min(place + _NEIGHBOURS + 1, len(numbers))]
        near = near[~is_candidate[near]]
        is_below_zero = value < 0 <= numbers[~is_candidate][0]
        is_outside = value - numbers[~is_candidate][-1] > 3 * np.median(np.diff(numbers))
        factor = 2 if is_outside else 3 if is_below_zero or abs(value) > 900 else 10
        usual = factor * counts[near].max(initial=0)
        if is_below_zero and not (numbers == np.rint(numbers)).all():
            yield value  # Measurements with decimals would not all be whole below zero.
        elif (is_below_zero or abs(value) > 9) and counts[place] > usual:
            yield value
