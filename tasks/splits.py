"""Dividing a catalogue's patients: into even parts, into folds, or for testing alone."""

from dataclasses import replace

from tasks.catalogue import HELD_OUT_SHARE, Catalogue, Split, position_of


def even_part(catalogue: Catalogue, index: int, parts: int) -> Catalogue:
    """Deal the patients of each split into `parts` even shares, and keep share `index`."""
    if parts == 1:
        return catalogue
    patients = {(record.split or "", record.patient) for record in catalogue.records}
    dealt = sorted(patients, key=lambda entry: (entry[0], position_of(entry[1])))
    return only_patients(catalogue, {patient for _, patient in dealt[index - 1 :: parts]})


def fold(catalogue: Catalogue, number: int, folds: int, secret: bytes) -> Catalogue:
    """For cross-validation. Patients whom the data itself puts in the test split stay unused."""

    def split(patient: str) -> Split:
        # With the number of folds in the hash, a fold of 16 and one of 17 are not nearly alike.
        if int(position_of(f"fold/{folds}/{patient}", secret) * folds) == number - 1:
            return "test"
        return "validation" if position_of(patient, secret) < HELD_OUT_SHARE else "train"

    used = (record for record in catalogue.records if record.patient not in catalogue.reserved)
    return replace(catalogue, records=tuple(r.in_split(split(r.patient)) for r in used))


def held_out(catalogue: Catalogue, all_of_it: bool) -> Catalogue:
    """For a site that only evaluates. Nothing of it trains or picks a model."""
    used = (record for record in catalogue.records if all_of_it or record.split == "test")
    return replace(catalogue, records=tuple(record.in_split("test") for record in used))


def without_validation(catalogue: Catalogue) -> Catalogue:
    """Those who were only drawn for it train instead."""
    records = (
        r.in_split("train") if r.split == "validation" != catalogue.stated.get(r.patient) else r
        for r in catalogue.records
    )
    return replace(catalogue, records=tuple(records))


def only_patients(catalogue: Catalogue, patients: set[str]) -> Catalogue:
    return replace(catalogue, records=tuple(r for r in catalogue.records if r.patient in patients))
