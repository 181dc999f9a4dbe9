"""What a simulation will run, checked before any process starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fedmore.errors import FedmoreError
from fedmore.limits import MAX_SITES
from fedmore.simulation.inheritance import Earlier
from site_agent.settings import DataSource
from tasks.base import Task
from tasks.catalogue import Skipped
from tasks.fitting import load_task_for
from tasks.registry import continuing, load_task

DEFAULT_SITES = 3
SYNTHETIC_DATA = Path("../synthetic-data")
"""From each site's folder."""

_FEWEST_SYNTHETIC_SAMPLES_A_SITE = 20


@dataclass(frozen=True)
class Plan:
    values: dict[str, Any]
    """The settings that were asked for."""
    task: Task[Any]
    shares: dict[str, DataSource]
    """Each site's data."""
    skipped: list[Skipped]
    synthetic: bool
    earlier: Earlier | None
    samples_to_synthesise: int = 0

    @classmethod
    def make(
        cls,
        values: Mapping[str, Any],
        data: Sequence[Path],
        sites: int | None,
        start_from: Path | None = None,
    ) -> Self:
        names = _site_names(len(data), sites)
        values = {"quorum": len(names), **values}
        if "start_from" in values:
            raise FedmoreError("A simulation has no earlier jobs.", "Use --start-from FOLDER.")
        if earlier := Earlier.find(start_from) if start_from else None:
            settings = continuing(earlier.settings, {**values, "start_from": earlier.job})
            values = settings.as_given()
        task = load_task(values)
        task.require_resources()
        if strangers := sorted(set(task.settings.sites) - set(names)):
            raise FedmoreError(
                f"sites: there is no site called {strangers[0]}.",
                f"They are {names[0]} to {names[-1]}.",
            )
        if task.settings.quorum > len(names):
            raise FedmoreError(f"quorum: there are only {len(names)} sites.", "Lower it.")

        if len(data) > 1:
            sources = [DataSource(path=path.absolute()) for path in data]
        else:
            path = data[0].absolute() if data else SYNTHETIC_DATA
            sources = [DataSource(path=path, part=(i + 1, len(names))) for i in range(len(names))]
        shares = dict(zip(names, sources, strict=True))
        if not data:
            samples = max(task.synthetic_samples, _FEWEST_SYNTHETIC_SAMPLES_A_SITE * len(names))
            return cls(values, task, shares, [], True, earlier, samples_to_synthesise=samples)

        task = load_task_for(values, data)
        catalogues = {path.absolute(): task.scan(path) for path in data}
        for name, source in shares.items():
            if not (whole := catalogues[source.path]).part(*source.part).count("train"):
                patients = {record.patient for record in whole.records if record.split == "train"}
                raise FedmoreError(
                    f"{source.path} leaves {name} with nothing to train on: its training split "
                    f"has {len(patients)} patient(s), and a patient goes to one site.",
                    "Give more data, or fewer sites. Unless a table or DICOM names the patient, "
                    "a subfolder does.",
                )
        training = [r for c in catalogues.values() for r in c.records if r.split == "train"]
        if len(labels := {r.fields["label"] for r in training if "label" in r.fields}) == 1:
            raise FedmoreError(
                f"Every training sample is {labels.pop()}, so there is nothing to learn.",
                "'fedmore data check' shows what was found and what was skipped.",
            )
        skipped = [entry for catalogue in catalogues.values() for entry in catalogue.skipped]
        return cls(
            values, task, shares, skipped, any(c.synthetic for c in catalogues.values()), earlier
        )


def _site_names(folders: int, sites: int | None) -> list[str]:
    if folders > 1 and sites not in {None, folders}:
        raise FedmoreError(
            f"{folders} --data folders make {folders} sites, and --sites asks for {sites}.",
            "Leave out --sites, or give one folder to be split.",
        )
    count = folders if folders > 1 else DEFAULT_SITES if sites is None else sites
    if not 2 <= count <= MAX_SITES:
        raise FedmoreError(
            f"A federation has 2 to {MAX_SITES} sites, not {count}.", "Try --sites 3."
        )
    return [f"site-{number:0{len(str(count))}}" for number in range(1, count + 1)]
