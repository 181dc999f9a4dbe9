"""What the coordinator writes down of what happens."""

from typing import Any

from coordinator.home import CoordinatorHome
from fedmore.system.logs import Log


class Journal:
    def __init__(self, home: CoordinatorHome) -> None:
        self.log = Log(home.folder / "coordinator.log")
        self._audit = home.audit

    def note(self, event: str, **fields: Any) -> None:
        """In the log and the audit log."""
        self.log.info(event, **fields)
        try:
            self._audit.record(event, **fields)
        except OSError as error:
            # It has happened all the same, and a full disk must not turn the sites away.
            self.log.warning("audit_failed", detail=str(error))
