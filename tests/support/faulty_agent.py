"""The real command, going wrong as a file called `fault` in its folder says."""

import pickle
import sys
import time
from pathlib import Path

import torch

from fedmore.cli.main import main as run_command
from site_agent.jobs.job import Job
from site_agent.network import transfer
from site_agent.seal.sealer import Attempt, Draft, Randomness
from tasks.base import Task

PRIVATE_TEXT = "patient 4711 in /secret/ward"


def main():
    folder = Path(sys.argv[-1].removeprefix("--dir="))
    train_step, fetch, upload, apply = Task.train_step, Job._fetch, transfer.upload, transfer.apply

    def fault():
        return (folder / "fault").read_text() if (folder / "fault").exists() else ""

    def faulty_step(task, model, optimisers, batch):
        loss = train_step(task, model, optimisers, batch)
        while fault() == "slow":
            (folder / "busy").touch()
            time.sleep(0.05)
        (folder / "busy").unlink(missing_ok=True)
        if fault() in {"nan", "1000"}:
            list(model.parameters())[-1].data.fill_(float(fault()))
        elif fault() == "memory":
            torch.empty(2**60, dtype=torch.uint8)
        elif fault() == "crash":
            raise KeyError(PRIVATE_TEXT)
        return loss

    def hold(what):
        while fault() == f"hold {what}":
            (folder / "held").touch()
            time.sleep(0.05)
        (folder / "held").unlink(missing_ok=True)

    def held_fetch(job, name, subject):
        hold("local" if subject.kind == "local" else f"round {subject.round}")
        return fetch(job, name, subject)

    def faulty_upload(connection, name, sealed, with_receipt):
        if fault() == "garble" and not with_receipt:
            sealed.words[0] ^= 1
        hold("upload")
        upload(connection, name, sealed, with_receipt=with_receipt)

    def held_apply(connection, application):
        if application.receipt:
            hold("receipt")
        return apply(connection, application)

    def told_attempt(draft):
        """A site that has a folder `secrets` tells a test all that it knows."""
        randomness = Randomness.draw()
        attempt = Attempt(draft, randomness)
        if (folder / "secrets").is_dir():
            told = attempt.ticket.content, randomness, draft.subject.kind, draft.tensors
            (folder / "secrets" / randomness.nonce.hex()).write_bytes(pickle.dumps(told))
        return attempt

    Task.train_step, Job._fetch, Draft.attempt = faulty_step, held_fetch, told_attempt
    transfer.upload, transfer.apply = faulty_upload, held_apply
    run_command()
