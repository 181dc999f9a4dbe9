"""A model's past: which sites trained it and its ancestors, and on whom this site did.

The sites are in the receipts, which the coordinator cannot forge. The patients are in the vault.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from site_agent.seal.receipt import Kind, Past, Receipt
from site_agent.storage.vault import Vault

IsFair = Callable[[str, str, bool], bool]
"""For a patient, their alias, and whether the data itself keeps them for testing."""


def past_in(receipts: Iterable[Receipt]) -> Past:
    sites: dict[str, set[str]] = defaultdict(set)
    for receipt in receipts:
        for job, earlier in receipt.contribution.past.items():
            sites[job].update(earlier)
        if receipt.subject.kind != Kind.INITIAL:
            sites[receipt.subject.job].add(receipt.contribution.site)
    return {job: tuple(sorted(names)) for job, names in sorted(sites.items())}


def seen_by(vault: Vault, jobs: Iterable[str]) -> frozenset[str]:
    lists = (json.loads(vault.get(f"seen.{job}") or b"[]") for job in set(jobs))
    return frozenset(patient for patients in lists for patient in patients)


def note_seen(vault: Vault, job: str, patients: Collection[str]) -> None:
    """Before anything that was learned from them can leave."""
    known = seen_by(vault, [job])
    if not known.issuperset(patients):
        vault.put(f"seen.{job}", json.dumps(sorted(known.union(patients))).encode())


def note_missing_records(vault: Vault, site: str, past: Past) -> None:
    """For good: a record that the site makes later would lack what it did before a restore."""
    for job in (job for job, sites in past.items() if site in sites):
        if not any(vault.path(f"{kind}.{job}").exists() for kind in ("seen", "forgotten")):
            vault.put(f"forgotten.{job}", b"yes")


def fair_to_test(vault: Vault, jobs: Collection[str]) -> tuple[IsFair, bool]:
    """Who can test a model with these jobs in its past, and whether a record of one is missing."""
    seen = seen_by(vault, jobs)
    has_forgotten = any(vault.path(f"forgotten.{job}").exists() for job in jobs)

    def is_fair(patient: str, alias: str, is_reserved: bool) -> bool:
        return (is_reserved or not has_forgotten) and seen.isdisjoint((patient, alias or patient))

    return is_fair, has_forgotten
