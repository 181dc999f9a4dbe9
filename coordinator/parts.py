"""What the services and the scheduler of a running coordinator share."""

from typing import Any

from prometheus_client import CollectorRegistry

from coordinator.activity import Activity
from coordinator.home import CoordinatorHome
from coordinator.metrics import CoordinatorMetrics
from coordinator.presence import Presence
from coordinator.spool import Spool
from coordinator.store.jobs import Jobs
from fedmore.logs import Log


class Parts:
    def __init__(self, home: CoordinatorHome, registry: CollectorRegistry) -> None:
        self.home = home
        self.jobs = Jobs(home.database)
        self.log = Log(home.folder / "coordinator.log")
        self.metrics = CoordinatorMetrics(registry)
        self.presence = Presence()
        self.spool = Spool(home.folder / "spool")
        self.activity = Activity(job="")

    def note(self, event: str, **fields: Any) -> None:
        """Record what has happened, in the log and the audit log."""
        self.log.info(event, **fields)
        try:
            self.home.audit.record(event, **fields)
        except OSError as error:
            # It has happened all the same, and a full disk must not turn the sites away.
            self.log.warning("audit_failed", detail=str(error))
