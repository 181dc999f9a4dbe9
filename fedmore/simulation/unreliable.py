"""The deployed worker, made to drop out and to lag."""

import time
from pathlib import Path
from typing import Any

from fedmore.messages import Cause, DeclinedError, Train, Uploaded
from fedmore.settings import JobSettings
from fedmore.simulation.conditions import Conditions
from site_agent.worker import Worker

_TICK_SECONDS = 0.05


class UnreliableWorker(Worker):
    def __init__(self, conditions_file: Path, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._conditions = Conditions.model_validate_json(conditions_file.read_bytes())

    def train(self, instruction: Train) -> Uploaded:
        conditions, settings = self._conditions, JobSettings.model_validate(instruction.settings)
        number = instruction.parent.round + 1
        trainers = [
            s for s in conditions.sites if settings.admits(s) and s not in settings.evaluation_sites
        ]
        if self.site in conditions.dropped(trainers, settings.quorum, settings.seed, number):
            raise DeclinedError(Cause.STALE, "It dropped out, as the simulation had it.")
        still_wanted = self.watch(instruction.job, number)
        start = time.monotonic() + conditions.lag.get(self.site, 0)
        while time.monotonic() < start:
            if not still_wanted():
                raise DeclinedError(Cause.STALE, "It lagged, as the simulation had it.")
            time.sleep(_TICK_SECONDS)
        return super().train(instruction)
