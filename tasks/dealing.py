"""Dealing a catalogue's patients: among simulated sites, and into folds."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from fedmore.errors import FedmoreError
from tasks.catalogue import HELD_OUT_SHARE, Catalogue, Split, position_of


def even_part(catalogue: Catalogue, index: int, parts: int) -> Catalogue:
    """Deal the patients of each split into `parts` even shares, and keep one, from 1."""
    patients = {(record.split or "", record.patient) for record in catalogue.records}
    dealt = sorted(patients, key=lambda entry: (entry[0], position_of(entry[1])))
    return _only(catalogue, {patient for _, patient in dealt[index - 1 :: parts]})


def skewed_part(
    catalogue: Catalogue,
    index: int,
    parts: int,
    labels: float | None,
    sizes: float | None,
    seed: int,
) -> Catalogue:
    """With shares from Dirichlet distributions (Hsu, Qi and Brown 2019), alike in every split.

    `labels` and `sizes` are their concentrations. Each part has a training patient at least.
    """
    firsts = {record.patient: record for record in reversed(catalogue.records)}
    if labels and not all("label" in record.fields for record in firsts.values()):
        raise FedmoreError("This task's data has no labels to skew.", "Skew the sizes alone.")
    ordered = sorted(firsts, key=position_of)
    seeded = [patient for patient in ordered if firsts[patient].split == "train"][:parts]
    groups: dict[str, dict[Split | None, list[str]]] = defaultdict(lambda: defaultdict(list))
    for patient in (patient for patient in ordered if patient not in seeded):
        groups[firsts[patient].fields.get("label", "")][firsts[patient].split].append(patient)

    random = np.random.default_rng(seed)
    by_size = random.dirichlet([sizes] * parts) if sizes else np.ones(parts)
    kept = set(seeded[index - 1 : index])
    for label in sorted(groups):
        shares = by_size * (random.dirichlet([labels] * parts) if labels else 1) + 1e-300
        ends = np.cumsum([0, *shares / shares.sum()])[index - 1 : index + 1]
        for patients in groups[label].values():
            kept.update(patients[slice(*np.round(ends * len(patients)).astype(int))])
    return _only(catalogue, kept)


def fold(catalogue: Catalogue, number: int, folds: int, secret: bytes) -> Catalogue:
    """For cross-validation. Patients whom the data itself puts in the test split stay unused."""

    def split(patient: str) -> Split:
        # With the number of folds in the hash, a fold of 16 and one of 17 are not nearly alike.
        if int(position_of(f"fold/{folds}/{patient}", secret) * folds) == number - 1:
            return "test"
        return "validation" if position_of(patient, secret) < HELD_OUT_SHARE else "train"

    used = (record for record in catalogue.records if record.patient not in catalogue.reserved)
    return replace(catalogue, records=tuple(replace(r, split=split(r.patient)) for r in used))


def held_out(catalogue: Catalogue, all_of_it: bool) -> Catalogue:
    """For a site that only evaluates. Nothing of it trains or picks a model."""
    used = (record for record in catalogue.records if all_of_it or record.split == "test")
    return replace(catalogue, records=tuple(replace(record, split="test") for record in used))


def _only(catalogue: Catalogue, patients: set[str]) -> Catalogue:
    return replace(catalogue, records=tuple(r for r in catalogue.records if r.patient in patients))
