"""Carrying an earlier simulation's key and sealed model into a new one, to start from."""

import json
import shutil
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from coordinator.home import CoordinatorHome
from coordinator.store.aggregates import Aggregates
from coordinator.store.history import History
from coordinator.store.jobs import Jobs
from fedmore.errors import FedmoreError
from fedmore.more.key import SharedKey
from fedmore.simulation.workspace import RESULT_FILE, STATE_FOLDER
from site_agent.home import SiteHome
from site_agent.policy.past import seen_by


@dataclass(frozen=True)
class Earlier:
    state: Path
    job: str
    line: tuple[str, ...]
    """That job and its ancestors."""
    settings: dict[str, Any]
    key: SharedKey
    seen: frozenset[str]
    """The patients that it learned from, who may now be dealt to any site."""

    @classmethod
    def find(cls, out: Path) -> Self:
        state = out / STATE_FOLDER
        if not ((out / RESULT_FILE).is_file() and (sites := list(state.glob("*/site.toml")))):
            raise FedmoreError(
                f"{out} does not hold a finished simulation.",
                f"Give --start-from the --out of one, with its '{STATE_FOLDER}' folder in it.",
            )
        result = json.loads((out / RESULT_FILE).read_text())
        job, homes = result["job"], [SiteHome(site.parent) for site in sites]
        line = job, *result["settings"].get("ancestors", ())
        seen = frozenset(patient for home in homes for patient in seen_by(home.vault, line))
        return cls(state, job, line, result["settings"], homes[0].shared_key(), seen)

    def copy_into(self, home: CoordinatorHome) -> None:
        """As if that coordinator had run the job. The aggregates stay sealed."""
        earlier = CoordinatorHome(self.state / "coordinator")
        with closing(earlier.database) as source, home.database.writing() as session:
            session.merge(Jobs(source).get(self.job))
            session.flush()
            for row in History(source, self.job).needed():
                session.merge(row)
        kept, copy = (Aggregates(each.folder, self.job).folder for each in (earlier, home))
        shutil.copytree(kept, copy)
