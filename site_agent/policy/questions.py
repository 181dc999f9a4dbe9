"""Questions: what decides which patients and values a figure is about.

Each new one gives figures that can be set against the earlier ones, so only a few are free.
"""

import hashlib
import json

from site_agent.policy.approval import Request
from site_agent.storage.ledger import Hold
from site_agent.storage.vault import Vault
from tasks.settings import TaskSettings

Question = dict[str, list[str]]


def question_of(job: TaskSettings, trains: bool) -> Question:
    """Rounds, rates, seeds, strategies and the fold's number are no part of it.

    Describing what is offered is none at all.
    """
    folds = {"folds": [str(job.folds)]} if job.folds > 1 else {}
    if job.describes:
        return job.question() and {**job.question(), "this site": ["is described"]}
    return {**job.question(), **folds, "this site": ["trains" if trains else "only evaluates"]}


def answered(vault: Vault, dataset: str) -> list[Question]:
    return list(json.loads(vault.get(f"questions.{dataset}") or b"[]"))


def admit(vault: Vault, request: Request, job: TaskSettings, trains: bool, free: int) -> None:
    """It counts before any data is read, since even a refusal would answer it in part."""
    question, earlier = question_of(job, trains), answered(vault, job.dataset_name)
    if not question or question in earlier:
        return
    if len(earlier) >= free:
        spelled = json.dumps([job.dataset_name, question], sort_keys=True)
        why = (
            f"it asks a new question, and the data set has answered {len(earlier)} (free_questions)"
        )
        request.require_approval(Hold(why=why, matter=hashlib.sha256(spelled.encode()).hexdigest()))
    vault.put(f"questions.{job.dataset_name}", json.dumps([*earlier, question]).encode())
