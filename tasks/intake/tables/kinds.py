"""Columns that hold no measurements: dates, identifiers and codes from a long list."""

import re

import numpy as np

from tasks.intake.tables.cohort import Column

MOST_CODES = 6
"""So few whole numbers are categories, and can identify nobody."""
MOST_CATEGORIES = 30
ROWS_A_PATIENT = 20
"""A value that rows share more often than this, on average, is a ward's rather than a patient's."""

_MONTH = r"(jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
_DATE = re.compile(
    "|".join(
        (
            r"\d{1,4}([-/.]) ?\d{1,2}\1 ?\d{2,4}(?![\d-])",
            r"\d{4}[-/.]\d{1,2}[-/.]\d|\d{4}[-/](0?[1-9]|1[0-2])$|(0?[1-9]|1[0-2])/\d{4}$",
            rf"([a-z]+,? )?(\d{{1,2}}(st|nd|rd|th)?[-/. ]*)?{_MONTH}[-/., ]*\d\d?",
            r"\d{1,2}\.? (de )?[^\W\d]+\.? (de )?\d{4}|\d{4}年",
            r"\d{1,2}:[0-5]\d(:[0-5]\d|$| ?[ap]m)",
            r"(19|20)\d{6}t\d",
        )
    )
)
_DATE_WORDS = re.compile(r"date|datum|fecha|(^|_)(dob|dod|dt|data|timestamp)($|_)")
_NUMBER_WORDS = "no|nr|nbr|num|number|numero|número|numéro|nummer|key|code|codigo|código"
_IDENTIFIER_NAME = re.compile(
    rf"(^|[_.])(id|mrn|nhs|ssn|uid|uuid|identifier|pseudonym|postcode|zip|zipcode|plz)($|[_.])"
    rf"|(^|[_.])({_NUMBER_WORDS}|name|surname)\.?$"
    # Other indices are measurements, as that of body mass is.
    r"|^((row|record|patient|subject|case|visit|study)_)?index$"
    r"|(nummer|nr|(?<!li)pid|[#№]|编号|番号|번호|номер)$|^(№|номер)"
)
_GLUED_ID = re.compile(r"(?<!ac)(?<!u)(?<!ip)(?<!o)(?<!ol)(?<!am)(?<!er)(?<!ot)(?<!pt)id$")
"""As in wardid, and not as in acid, fluid, lipid, steroid or the German Triglycerid."""
_EXAMINED = 200
_SERIAL_DAYS = (29_221, 51_136)
"""1980 to 2040, as a spreadsheet counts. No measurement keeps to so narrow a band there."""


def is_date(column: Column) -> bool:
    """Times of day too. A year is a number."""
    if not column.is_numeric:
        texts = column.texts[:: len(column.texts) // _EXAMINED + 1]
        return sum(bool(_DATE.match(text)) for text in texts) > len(texts) / 2
    if not len(numbers := column.numbers[:: len(column.numbers) // _EXAMINED + 1]):
        return False
    if _DATE_WORDS.search(column.name) and np.median(numbers) > 10_000:
        return True  # A spreadsheet's days, a computer's seconds, or digits in any order.
    if _SERIAL_DAYS[0] <= numbers[0] < numbers[-1] <= _SERIAL_DAYS[1]:
        return True
    if not (numbers == np.rint(numbers)).all():
        return False
    is_months = (abs(numbers // 100 - 2000) <= 100) & (abs(numbers % 100 - 6.5) < 6)
    is_seconds = any(9e8 * unit < numbers[0] <= numbers[-1] < 2.2e9 * unit for unit in (1, 1000))
    if is_seconds or (is_months.all() and len(set(numbers % 100)) > 2):
        return True
    if np.median(numbers) < 1e6:
        return False
    # Digits alone: YYYYMMDD, perhaps with the time, or DDMMYYYY, or MMDDYYYY.
    days = np.where(numbers >= 1e11, numbers // np.where(numbers >= 1e13, 1e6, 1e4), numbers)
    orders = (
        (days // 1e4, days // 100 % 100, days % 100),
        (days % 1e4, days // 1e4 % 100, days // 1e6),
        (days % 1e4, days // 1e6, days // 1e4 % 100),
    )
    return any(
        np.mean((abs(year - 2000) <= 100) & (abs(month - 6.5) < 6) & (abs(day - 16) < 16)) > 0.95
        for year, month, day in orders
    )


def is_named_as_identifier(name: str) -> bool:
    return bool(_IDENTIFIER_NAME.search(name))


def is_list_of_codes(column: Column) -> bool:
    """Diagnoses, say: most look like numbers, and too many others have a letter to be slips."""
    lettered = sum(bool(re.fullmatch(r"[a-z]{1,2}\d[\d.]*", text)) for text in column.texts)
    return lettered > 2


def is_serial(column: Column) -> bool:
    """Whole numbers that were counted off from a round start, or are long and not rounded."""
    numbers = column.numbers
    if not (column.is_whole and len(numbers) > MOST_CODES and numbers[0] >= 0):
        return False
    is_dense = len(numbers) > 0.7 * (numbers[-1] - numbers[0])
    from_the_start = numbers[0] <= 1 or numbers[0] % 100 == 1 or numbers[0] % 1000 == 0
    return bool(is_dense and from_the_start) or is_long(column)


def is_long(column: Column) -> bool:
    numbers = column.numbers
    return column.is_whole and bool(np.median(numbers) >= 1e5 and np.mean(numbers % 10 == 0) < 0.5)


def could_identify(column: Column) -> bool:
    """Whether a column holds identifiers, dates or free text."""
    distinct, filled = column.distinct, column.filled
    if is_date(column) or is_list_of_codes(column):
        return True
    if not column.is_numeric:
        return distinct > min(MOST_CATEGORIES, filled / 2)
    if distinct <= MOST_CODES or (column.numbers != np.rint(column.numbers)).any():
        return False
    if is_named_as_identifier(column.name):
        return not is_coded(column)
    if distinct > MOST_CATEGORIES and _GLUED_ID.search(column.name):
        return True
    is_unique = distinct == filled > 100 or (distinct == filled and is_serial(column))
    return (is_unique or (distinct > filled / 4 and is_long(column))) and not _is_heaped(column)


def _is_heaped(column: Column) -> bool:
    """As counts of platelets are. Identifiers are spread evenly, or come in the rows' order."""
    lowest, lower, upper, highest = np.percentile(column.numbers, [0, 25, 75, 100])
    rising = np.mean(np.diff(column.codes[column.codes > 0]) >= 0)
    return bool(upper - lower < 0.4 * (highest - lowest) and 0.3 < rising < 0.7 and lowest < 1e7)


def is_coded(column: Column) -> bool:
    """Whether its numbers stand for categories. Two of them work as well as a number."""
    distinct, filled = column.distinct, column.filled
    if is_named_as_identifier(column.name) and MOST_CODES < distinct <= MOST_CATEGORIES:
        return column.is_whole and filled > ROWS_A_PATIENT * distinct
    return column.is_whole and 2 < distinct <= MOST_CODES < filled / 3
