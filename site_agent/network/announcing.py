"""Keeping the coordinator told of what this site offers."""

import threading
import time
from contextlib import suppress

from fedmore.errors import FedmoreError
from fedmore.protocol.offers import OFFERS
from fedmore.protocol.rpc import federation_pb2 as pb
from fedmore.protocol.rpc.connection import CALL_SECONDS, Connection
from fedmore.protocol.rpc.federation_pb2_grpc import SitesStub
from fedmore.system.logs import Log
from site_agent.home import SiteHome
from site_agent.policy import offers
from site_agent.policy.renewal import Renewals

_PAUSE_SECONDS = 0.5
_SECONDS_FOR_FIRST_OFFERS = 60


class Announcer:
    """It has a thread of its own, so that an edit is announced while the site trains."""

    def __init__(
        self, home: SiteHome, connection: Connection, connected: threading.Event, log: Log
    ) -> None:
        self._home = home
        self._connection = connection
        self._connected = connected
        self._renewals = Renewals(home, log)
        self._audited = b""

    def start(self) -> None:
        self._renewals.follow_settings()
        # A share that hangs must not keep the site's other data sets waiting for good.
        deadline = time.monotonic() + _SECONDS_FOR_FIRST_OFFERS
        while not self._renewals.collect() and time.monotonic() < deadline:
            time.sleep(_PAUSE_SECONDS / 10)
        threading.Thread(target=self._announce_changes, daemon=True).start()

    def _announce_changes(self) -> None:
        announced = None
        while True:
            if not self._connected.is_set():
                # The coordinator may come back from a backup.
                announced = None
                self._connected.wait()
            # A mistake in the file, or a broken link, is reported by whatever it holds up.
            with suppress(FedmoreError, OSError):
                self._renewals.collect()
                if (changed := self._home.settings_file.stat().st_mtime_ns) != announced:
                    self._renewals.follow_settings()
                    self._announce()
                    announced = changed
            time.sleep(_PAUSE_SECONDS)

    def _announce(self) -> None:
        current = offers.announced(self._home.read_settings())
        if (content := OFFERS.dump_json(current)) != self._audited:
            self._home.audit.record("sent_offers", offers=OFFERS.dump_python(current, mode="json"))
            self._audited = content
        with self._connection.calling() as channel:
            SitesStub(channel).Announce(pb.Document(json=content.decode()), timeout=CALL_SECONDS)
