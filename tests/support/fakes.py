"""A federation in one thread, whose clock moves only while something waits."""

from contextlib import contextmanager
from types import SimpleNamespace

from coordinator.rounds.participants import Participants, Terms
from coordinator.rounds.ports import Activity
from fedmore.protocol.messages import Prepare, Ready, Uploaded
from fedmore.protocol.settings import JobSettings

LONGEST_SECONDS = 10_000


class StuckError(Exception):
    """The round would have waited for ever."""


class Site:
    def __init__(self, seconds=1, min_sites=2, samples=100, words=8):
        self.seconds, self.words = seconds, words
        self.instance, self.key_fingerprint = "first", "key"
        self.refusal = None
        self.connected_from, self.connected_until = 0, float("inf")
        self.ready = Ready(
            count=b"sealed", samples=samples, snapshot="0" * 16, min_sites=min_sites, synthetic=True
        )
        self.asked_at = []


class FakeFederation:
    """The clock, the roster, the transport and the inbox of one job."""

    def __init__(self, sites, **settings):
        self.sites, self.time, self.activity = sites, 0, Activity()
        self.refusals, self.details, self._uploads = [], [], {}
        job = JobSettings(task="any", **settings)
        self.participants = Participants(
            Terms("job", job, "olive", job.quorum, job.admits),
            self.activity,
            transport=self,
            roster=self,
            clock=self,
            on_refusal=lambda site, refusal, is_new: self.refusals.append((site, is_new)),
        )

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.details.append(self.activity.detail)
        self.time = round(self.time + seconds, 6)
        if self.time > LONGEST_SECONDS:
            raise StuckError(self.activity.detail)

    def enrolled(self):
        return list(self.sites)

    def connected(self):
        return {
            name: site
            for name, site in self.sites.items()
            if site.connected_from <= self.time < site.connected_until
        }

    def is_gone(self, name):
        return name not in self.connected()

    def offering_only_to_evaluate(self, dataset):
        return set()

    def word_count(self, ticket):
        return self._uploads.get(ticket, 0)

    @contextmanager
    def send(self, instructions):
        pending = {}
        for name, instruction in instructions.items():
            site, is_prepare = self.sites[name], isinstance(instruction, Prepare)
            site.asked_at.append(self.time)
            pending[name] = SimpleNamespace(
                due=self.time + (0 if is_prepare or site.refusal else site.seconds),
                reply=site.refusal or (site.ready if is_prepare else Uploaded()),
            )

        def collect(seconds):
            if not any(answer.due <= self.time for answer in pending.values()):
                self.sleep(seconds)
            due = [
                n
                for n, answer in pending.items()
                if answer.due <= self.time and n in self.connected()
            ]
            self._uploads |= {instructions[name].ticket: self.sites[name].words for name in due}
            return {name: pending.pop(name).reply for name in due}

        yield collect
