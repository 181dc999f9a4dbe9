"""The patients that a job's model has learned from at this site, whom no test of it may use."""

import json
from collections.abc import Collection

from site_agent.vault import Vault


def seen_by(vault: Vault, job: str) -> frozenset[str]:
    return frozenset(json.loads(vault.get(f"seen.{job}") or b"[]"))


def note_seen(vault: Vault, job: str, patients: Collection[str]) -> None:
    known = seen_by(vault, job)
    if not known.issuperset(patients):
        vault.put(f"seen.{job}", json.dumps(sorted(known.union(patients))).encode())
