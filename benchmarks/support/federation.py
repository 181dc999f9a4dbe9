"""A real federation on loopback, with a view of what its processes use."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.support import ballast
from benchmarks.support.networks import TABLE_5_5
from fedmore.operator import Operator
from fedmore.protocol.status import JobReport, State
from fedmore.simulation.federation import LocalFederation
from fedmore.system.address import free_loopback_address
from site_agent.settings import DataSource
from tasks.registry import load_task, resolve_settings
from tasks.synthetic import write_synthetic_data

MB = 10**6


@dataclass
class Bench:
    federation: LocalFederation
    operator: Operator
    task: str

    def submit(self, **settings: Any) -> str:
        values = {**TABLE_5_5, "task": self.task, "quorum": len(self.federation.sites), **settings}
        return self.operator.submit(resolve_settings(values))

    def follow(self, pause: float = 1.0, **settings: Any) -> Iterator[JobReport]:
        for report in self.operator.follow(self.submit(**settings), pause):
            self.federation.require_running()
            if report.status.refusals or report.status.state == State.FAILED:
                raise RuntimeError(report.status)
            yield report

    def run(self, **settings: Any) -> JobReport:
        return list(self.follow(**settings))[-1]

    def processes(self) -> dict[str, psutil.Process]:
        found = {name: psutil.Process(c.pid) for name, c in self.federation.children.items()}
        return {"superlink": found["coordinator"].children()[0], **found}

    def coordinator_side(self) -> list[psutil.Process]:
        return [self.processes()[name] for name in ("coordinator", "superlink")]


@contextmanager
def bench(task: str, sites: int, data: Path | None = None, split: bool = False) -> Iterator[Bench]:
    """Without `data`, each site has one training sample, and none to evaluate on.

    With `split` the sites share the data out, and otherwise each has all of it.
    """
    ballast.install()
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path = data or training_frames(folder / "data", 1)
        shares = {
            f"site-{number:02}": DataSource(path=path, part=(number, sites) if split else (1, 1))
            for number in range(1, sites + 1)
        }
        federation = LocalFederation(folder, agents="benchmarks.support.ballast:agents")
        with federation.running(free_loopback_address(), task, shares) as operator:
            while not all(operator.sites().values()):
                federation.require_running()
                time.sleep(0.2)
            yield Bench(federation, operator, task)


def training_frames(folder: Path, count: int) -> Path:
    """Synthetic frames, none of them for testing. The first one's patient is in training."""
    write_synthetic_data(load_task({"task": "angiography"}), folder, samples=count, seed=0)
    frames = sorted((folder / "images").iterdir())
    rows = "".join(f"images/{frame.name},LCA,one,train\n" for frame in frames[:1])
    rows += "".join(f"images/{frame.name},LCA,{frame.stem},train\n" for frame in frames[1:])
    (folder / "labels.csv").write_text(f"path,label,patient,split\n{rows}")
    return folder


def peak_memory(process: psutil.Process) -> int:
    """The most resident memory that it has ever had, from Linux."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
