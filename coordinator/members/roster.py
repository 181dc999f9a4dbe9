"""The federation's sites as a round sees them: enrolled, connected, and offering what."""

from collections.abc import Mapping

from coordinator.home import CoordinatorHome
from coordinator.members.presence import Presence, Session
from coordinator.store.offers import recorded_offers


class SiteRoster:
    def __init__(self, home: CoordinatorHome, presence: Presence) -> None:
        self._home = home
        self._presence = presence

    def enrolled(self) -> list[str]:
        return self._home.members.sites()

    def connected(self) -> Mapping[str, Session]:
        return self._presence.sessions()

    def is_gone(self, site: str) -> bool:
        return self._presence.is_gone(site)

    def offering_only_to_evaluate(self, dataset: str) -> set[str]:
        offers = recorded_offers(self._home.database)
        return {s for s, own in offers.items() if dataset in own and own[dataset].evaluate_only}
