"""Making missing offers for the agent, in child processes, since reading the data may hang."""

import sys
from pathlib import Path

from fedmore.errors import FedmoreError
from fedmore.system.child import Child
from fedmore.system.logs import Log
from site_agent.home import SiteHome
from site_agent.policy.offers import renew_offer


class Renewals:
    def __init__(self, home: SiteHome, log: Log) -> None:
        self._home = home
        self._log = log
        self._children: dict[tuple[str, Path], Child] = {}

    def follow_settings(self) -> None:
        data = self._home.read_settings().data
        wanted = {(name, each.path) for name, each in data.items() if not each.has_current_offer}
        for name, path in self._children.keys() - wanted:
            # One whose offer is written may still be recording that in the audit log.
            if name not in data or data[name].path != path:
                self._children.pop((name, path)).kill()
                self._output(name).unlink(missing_ok=True)
        for name, path in wanted - self._children.keys():
            self._children[name, path] = Child(
                f"{__name__}:main", str(self._home.folder), name, output=self._output(name)
            )

    def collect(self) -> bool:
        """Log those that have failed, and say whether all have ended."""
        for (name, path), child in list(self._children.items()):
            if not child.is_running:
                if child.status():
                    self._log.warning("no_offer", dataset=name, detail=child.last_words())
                del self._children[name, path]
                self._output(name).unlink(missing_ok=True)
        return not self._children

    def _output(self, name: str) -> Path:
        return self._home.folder / f"offer.{name}.out"


def main() -> None:
    try:
        renew_offer(SiteHome(Path(sys.argv[1])), sys.argv[2])
    except (FedmoreError, OSError) as error:
        sys.exit(" ".join(str(error).split()))
