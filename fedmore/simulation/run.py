"""One job in a federation of its own, from start to exported model."""

import json
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedmore.address import LOOPBACK, Address, free_loopback_address, require_free
from fedmore.errors import FedmoreError
from fedmore.files import private_folder, sole_user, write_atomically
from fedmore.logs import read_log
from fedmore.messages import Cause
from fedmore.operator import Operator
from fedmore.rpc.connection import UnreachableError
from fedmore.settings import JobSettings
from fedmore.simulation.federation import LocalFederation
from fedmore.simulation.inheritance import RESULT_FILE, STATE_FOLDER
from fedmore.simulation.plan import SYNTHETIC_DATA, Plan
from fedmore.status import JobReport, JobStatus, State
from site_agent.export import export_model
from site_agent.training import build_model
from tasks.fitting import load_task_for
from tasks.synthetic import write_synthetic_data

MODEL_FILE = "model.safetensors"

_MARKER = "SIMULATION.txt"
_PASSING = {Cause.STALE, Cause.TRANSFER}


@dataclass(frozen=True)
class Result:
    parameters: int
    model: Path
    report: JobReport

    def document(self) -> dict[str, Any]:
        status = self.report.status
        return {
            "job": status.job,
            "parameters": self.parameters,
            "model": str(self.model.absolute()),
            "synthetic": status.synthetic,
            "test": status.test or {},
            "rounds": [row.model_dump() for row in self.report.rounds],
            "settings": status.settings,
        }


def run(plan: Plan, out: Path, port: int | None, show: Callable[[JobReport], None]) -> Result:
    address = Address(LOOPBACK, port) if port else free_loopback_address()
    require_free(address)
    task = plan.task
    with _workspace(out) as folder:
        federation = LocalFederation(folder)
        with federation.running(address, task.settings.task, plan.shares, plan.earlier) as operator:
            if samples := plan.samples_to_synthesise:
                write_synthetic_data(task, folder / SYNTHETIC_DATA.name, samples, seed=0)
                task = load_task_for(plan.values, [folder / SYNTHETIC_DATA.name])
            report = _run_job(federation, operator, task.settings, show)
            site = federation.sites[report.rounds[-1].sites[0]]
            export_model(site, report.status.job, out / MODEL_FILE)
    parameters = sum(parameter.numel() for parameter in build_model(task).parameters())
    result = Result(parameters, out / MODEL_FILE, report)
    write_atomically(out / RESULT_FILE, json.dumps(result.document(), indent=2).encode())
    return result


def require_unused(out: Path) -> None:
    folder = out / STATE_FOLDER
    if out.exists() and not out.is_dir():
        raise FedmoreError(f"{out} is not a folder.", "Give --out a folder.")
    taken = [
        out / MODEL_FILE,
        out / RESULT_FILE,
        *([] if (folder / _MARKER).exists() else [folder]),
    ]
    if clash := next(filter(Path.exists, taken), None):
        raise FedmoreError(f"{clash} exists already.", "Give --out another folder.")


@contextmanager
def _workspace(out: Path) -> Iterator[Path]:
    """The folder for the federation's state. Only what an unfinished simulation left is removed."""
    folder = out / STATE_FOLDER
    require_unused(out)
    (private_folder(folder) / _MARKER).write_text("The state of a simulated federation.\n")
    with sole_user(folder, "simulation"):
        for leftover in filter(Path.is_dir, folder.iterdir()):
            shutil.rmtree(leftover)
        yield folder


def _run_job(
    federation: LocalFederation,
    operator: Operator,
    settings: JobSettings,
    show: Callable[[JobReport], None],
) -> JobReport:
    try:
        # With a quorum below the number of sites, the first would otherwise start alone.
        while not all(operator.overview().sites.values()):
            federation.require_running()
            time.sleep(0.1)
        for report in operator.follow(operator.submit(settings)):
            federation.require_running()
            _stop_on_refusal(federation, report.status)
            show(report)
    except UnreachableError:
        federation.require_running()
        raise
    if report.status.state != State.FINISHED:
        raise FedmoreError(f"The job has {report.status.state}. {report.status.detail}")
    return report


def _stop_on_refusal(federation: LocalFederation, status: JobStatus) -> None:
    """No administrator will come to help, and the user may see what the site kept to itself."""
    for site, refusal in status.refusals.items():
        if refusal.cause not in _PASSING:
            entries = read_log(federation.sites[site].log_file)
            details = [entry["detail"] for entry in entries if entry["event"] == "refused"]
            private = refusal.cause in {Cause.DATA, Cause.ERROR}
            raise FedmoreError(f"{site}: {details[-1] if private and details else refusal.reason}")
