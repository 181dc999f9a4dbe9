"""One spelling for what people write in several."""

import re
import unicodedata
from collections.abc import Collection

IDENTIFIERS = (
    *(
        f"{who}{end}"
        for who in ("patient", "subject")
        for end in ("", "_id", "id", "_no", "_number")
    ),
    *("case_id", "hospital_number", "medical_record_number", "mrn", "nhs_number", "pid"),
)
"""No job's settings may have these as predictors. Stored models may have the further ones."""
RECORD_COLUMNS = ("record_id", "case_id")
"""They name the patient only where no other column does, since they may number visits."""
PATIENT_COLUMNS = (
    *(name for name in IDENTIFIERS if name not in RECORD_COLUMNS),
    *(f"{who}{end}" for who in ("participant", "person", "pat") for end in ("_id", "id")),
    *("patient_nbr", "patient_nr", "patient_num", "uniquepid", "usubjid", "subjid"),
)
NO_PATIENT_COLUMN = "none"
SPLIT_COLUMNS = ("split", "set", "subset", "partition")

MISSING = {"", "?", "-", "--", ".", "na", "n/a", "n.a.", "#n/a", "nan", "null"}
_FAMILIES = (
    (("yes", "y", "true", "1"), ("no", "n", "false", "0")),
    (("female", "f"), ("male", "m")),
)
_PLAIN_NUMBER = re.compile(r"([+-]?\d+)(?:[.,](\d*?)0*)?")


def column_name(text: str) -> str:
    """'Aortic systolic (mmHg)' is aortic_systolic_mmhg."""
    return re.sub(r"[\s_()\[\]-]+", "_", _fold(text)).strip("_")


def category_name(text: str) -> str:
    """'Never  Smoked' is 'never smoked', and '1.0' is '1'."""
    if number := _PLAIN_NUMBER.fullmatch(text.strip()):
        return number[1] + (f".{number[2]}" if number[2] else "")
    return " ".join(_fold(text).split())


def synonym(value: str, listed: Collection[str]) -> str:
    """The listed category that a value is another word for, as y is for yes; or else the value."""
    for family in _FAMILIES if value not in listed else ():
        if set(listed) <= set().union(*family):
            words = next((words for words in family if value in words), ())
            return next((word for word in words if word in listed), value)
    return value


def without_synonyms(values: Collection[str]) -> tuple[str, ...]:
    for family in _FAMILIES:
        if set(values) <= set().union(*family):
            firsts = (next((word for word in words if word in values), "") for words in family)
            return tuple(sorted(filter(None, firsts)))
    return tuple(values)


def is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
