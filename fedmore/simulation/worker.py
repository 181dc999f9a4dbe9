"""The deployed worker, with a skewed share, and made to drop out and to lag.

It runs in its agent's process, since one trainer for each of many sites would not fit a machine.
"""

import time

import torch

from fedmore.errors import Cause, RefusalError
from fedmore.protocol.messages import Train, Uploaded
from fedmore.protocol.settings import JobSettings
from fedmore.simulation.conditions import CONDITIONS_FILE, Conditions
from site_agent.jobs.host import Host
from site_agent.jobs.worker import Worker
from site_agent.settings import DataSource
from site_agent.training.device import warm_up
from tasks.catalogue import Catalogue

_TICK_SECONDS = 0.05


class SimulatedWorker(Worker):
    def __init__(self, host: Host) -> None:
        settings = host.home.read_settings()
        warm_up(settings.threads or 0)
        super().__init__(host, torch.device(settings.device))
        conditions_file = host.home.folder.with_name(CONDITIONS_FILE)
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
        start = time.monotonic() + conditions.lag.get(self.site, 0)
        while time.monotonic() < start:
            if not self.is_wanted():
                raise RefusalError(Cause.STALE, "It lagged, as the simulation had it.")
            time.sleep(_TICK_SECONDS)
        return super().train(instruction)
