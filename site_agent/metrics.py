"""A site's Prometheus metrics. None names a patient, a file or a path."""

from collections.abc import Callable
from pathlib import Path

from prometheus_client import Counter, Gauge, Summary

from fedmore.protocol.rpc.connection import Connection
from fedmore.system.monitoring import new_registry


class SiteMetrics:
    def __init__(self, folder: Path, connection: Connection, connected: Callable[[], bool]) -> None:
        self.registry = registry = new_registry(folder, lambda: connection.credential)
        self.instructions = Counter(
            "fedmore_site_instructions", "Instructions, by outcome.", ["outcome"], registry=registry
        )
        self._training_seconds = Summary(
            "fedmore_site_training_seconds", "Time spent training rounds.", registry=registry
        )
        self._uploaded_bytes = Counter(
            "fedmore_site_uploaded_bytes", "Sealed bytes sent.", registry=registry
        )
        self.trainer_restarts = Counter(
            "fedmore_site_trainer_restarts",
            "Times that the trainer was replaced.",
            registry=registry,
        )
        Gauge(
            "fedmore_site_connected", "1 while the coordinator answers.", registry=registry
        ).set_function(connected)

    def note_training(self, seconds: float) -> None:
        self._training_seconds.observe(seconds)

    def note_upload(self, size: int) -> None:
        self._uploaded_bytes.inc(size)
