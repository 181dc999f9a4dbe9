"""The sites that decline the running job, and when each is to be asked again."""

from dataclasses import dataclass, replace

from coordinator.rounds.ports import Activity, Clock
from fedmore.errors import Cause
from fedmore.protocol.messages import Refusal

FIRST_RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 30.0


@dataclass(frozen=True)
class Declined:
    refusal: Refusal
    while_preparing: bool
    pause: float
    retry_at: float


class Backoff:
    def __init__(self, activity: Activity, clock: Clock) -> None:
        self._clock = clock
        self._activity = activity
        self.declined: dict[str, Declined] = {}
        self.ruled_out: set[str] = set()
        """Sites that would only decline this round again."""

    def add(self, site: str, refusal: Refusal, while_preparing: bool) -> bool:
        """Pause the site, for longer each time. Says whether its refusal is a new one."""
        earlier = self.declined.get(site)
        pause = min(2 * earlier.pause, LONGEST_RETRY_SECONDS) if earlier else FIRST_RETRY_SECONDS
        self.declined[site] = Declined(refusal, while_preparing, pause, self._clock.now() + pause)
        if refusal.cause.is_final:
            self.ruled_out.add(site)
        self._publish()
        return not earlier or earlier.refusal != refusal

    def is_due(self, site: str) -> bool:
        if site in self.ruled_out:
            return False
        return site not in self.declined or self._clock.now() >= self.declined[site].retry_at

    def forgive(self, *sites: str) -> None:
        for site in sites:
            self.declined.pop(site, None)
            self.ruled_out.discard(site)
        self._publish()

    def next_round(self) -> None:
        self.ruled_out.clear()
        for site, declined in self.declined.items():
            if declined.refusal.cause == Cause.STALE:
                self.declined[site] = replace(declined, retry_at=0)

    def _publish(self) -> None:
        # Replaced whole, since other threads read it.
        self._activity.refusals = {site: d.refusal for site, d in self.declined.items()}
