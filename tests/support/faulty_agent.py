"""The real command, going wrong as a file called `fault` in its folder says."""

import sys
import time
from pathlib import Path

import torch

from fedmore.cli.main import main as run_command
from site_agent.jobs.job import Job
from site_agent.network import transfer
from tasks.base import Task

PRIVATE_TEXT = "patient 4711 in /secret/ward"


def main():
    folder = Path(sys.argv[-1].removeprefix("--dir="))
    train_step, fetch, upload = Task.train_step, Job._fetch, transfer.upload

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
            time.sleep(0.05)

    def held_fetch(job, name, subject):
        hold("local" if subject.kind == "local" else f"round {subject.round}")
        return fetch(job, name, subject)

    def garbled_upload(connection, ticket, sealed):
        if fault() == "garble":
            sealed.words[0] ^= 1
        upload(connection, ticket, sealed)

    Task.train_step, Job._fetch, transfer.upload = faulty_step, held_fetch, garbled_upload
    run_command()
