"""The deployed worker, with a skewed share, and made to drop out and to lag."""

import time
from pathlib import Path
from typing import Any

from fedmore.errors import Cause, RefusalError
from fedmore.protocol.messages import Train, Uploaded
from fedmore.protocol.settings import JobSettings
from fedmore.simulation.conditions import Conditions
from site_agent.jobs.worker import Worker
from site_agent.settings import DataSource
from tasks.catalogue import Catalogue

_TICK_SECONDS = 0.05


class SimulatedWorker(Worker):
    def __init__(self, conditions_file: Path, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._conditions = Conditions.model_validate_json(conditions_file.read_bytes())

    def share_of(self, source: DataSource, whole: Catalogue) -> Catalogue:
        return self._conditions.share_of(source, whole)

    def train(self, instruction: Train) -> Uploaded:
        conditions, settings = self._conditions, JobSettings.model_validate(instruction.settings)
        number = instruction.parent.round + 1
        trainers = [
            s for s in conditions.sites if settings.admits(s) and s not in settings.evaluation_sites
        ]
        if self.site in conditions.dropped(trainers, settings.quorum, settings.seed, number):
            raise RefusalError(Cause.STALE, "It dropped out, as the simulation had it.")
        still_wanted = self.watch(instruction.job, number)
        start = time.monotonic() + conditions.lag.get(self.site, 0)
        while time.monotonic() < start:
            if not still_wanted():
                raise RefusalError(Cause.STALE, "It lagged, as the simulation had it.")
            time.sleep(_TICK_SECONDS)
        return super().train(instruction)
