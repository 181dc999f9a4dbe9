"""The coordinator's Prometheus metrics."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Summary
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from fedmore.protocol.status import State


class CoordinatorMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        prefix = "fedmore_coordinator"
        self.round_seconds = Summary(
            f"{prefix}_round_seconds", "Time that rounds took.", registry=registry
        )
        self.received_bytes = Counter(
            f"{prefix}_received_bytes", "Sealed bytes received.", ["site"], registry=registry
        )
        self.refusals = Counter(
            f"{prefix}_refusals", "Refusals by sites.", ["site", "cause"], registry=registry
        )
        self.superlink_restarts = Counter(
            f"{prefix}_superlink_restarts", "Times the SuperLink was replaced.", registry=registry
        )


class OverviewCollector(Collector):
    """Gauges that are read from the true state at each scrape."""

    def __init__(
        self, sites: Callable[[], dict[str, bool]], states: Callable[[], dict[str, State]]
    ) -> None:
        self._sites, self._states = sites, states

    def collect(self) -> Iterator[GaugeMetricFamily]:
        states = list(self._states().values())
        sites = GaugeMetricFamily(
            "fedmore_coordinator_site_connected", "1 while a site is connected.", labels=["site"]
        )
        for site, connected in self._sites().items():
            sites.add_metric([site], connected)
        jobs = GaugeMetricFamily("fedmore_coordinator_jobs", "Jobs, by state.", labels=["state"])
        for state in State:
            jobs.add_metric([state], states.count(state))
        yield from (sites, jobs)
