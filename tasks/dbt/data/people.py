"""Whose each image is, and of which study."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tasks.dbt.data.entries import Entry
from tasks.dbt.data.file_names import patient_and_study
from tasks.dbt.data.stacks import open_stack
from tasks.intake.images.identity import image_patients
from tasks.intake.images.sources import Source
from tasks.intake.names import category_name
from tasks.intake.patients import patient_name


def named_for_splits(
    entries: Sequence[Entry], root: Path, source_of: Callable[[Path], Source]
) -> list[Entry]:
    """With one name for each person, however their files spell it."""
    patients = image_patients(
        root,
        [source_of(entry.path) for entry in entries],
        lambda source: _by_path(source, root),
        {entry.path: entry.patient for entry in entries},
    )
    named = []
    for entry in entries:
        person = source_of(entry.path).person
        study = _study(entry, root, person.identifier, person.study)
        named.append(replace(entry, patient=patients[entry.path], study=study))
    return named


def named_for_results(entry: Entry, root: Path) -> Entry:
    """With the name that its table, its header or its path gives, as it is written there."""
    if entry.patient:
        return entry
    stack = open_stack(entry.path)
    stated = stack.patient if patient_name(stack.patient) else ""
    patient = stated or patient_and_study(entry.path, root)[0]
    return replace(entry, patient=patient, study=_study(entry, root, stated, stack.study))


def _by_path(source: Source, root: Path) -> str:
    """A number that ends a file's name, as in IM0001, may only count a study's files."""
    patient, study = patient_and_study(source.path, root)
    return (study.endswith(patient) and source.person.study) or category_name(patient)


def _study(entry: Entry, root: Path, identifier: str, study: str) -> str:
    is_named = entry.patient or identifier
    return entry.study or study or ("" if is_named else patient_and_study(entry.path, root)[1])
