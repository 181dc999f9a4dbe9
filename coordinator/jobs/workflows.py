"""Giving a job its participants, and running the workflow of its kind."""

from dataclasses import dataclass

from coordinator.home import CoordinatorHome
from coordinator.jobs.describe import describe
from coordinator.jobs.evaluate import evaluate, evaluation_terms
from coordinator.jobs.train import Training, training_terms
from coordinator.journal import Journal
from coordinator.metrics import CoordinatorMetrics
from coordinator.rounds.participants import Participants, Terms
from coordinator.rounds.ports import Activity, Roster, SystemClock, Transport
from coordinator.rounds.sums import Sums
from coordinator.store.uploads import Uploads
from fedmore.protocol.messages import Refusal
from fedmore.protocol.status import JobKind


@dataclass(frozen=True)
class Workflows:
    home: CoordinatorHome
    roster: Roster
    uploads: Uploads
    sums: Sums
    journal: Journal
    metrics: CoordinatorMetrics

    def run(self, name: str, activity: Activity, transport: Transport) -> None:
        def on_refusal(site: str, refusal: Refusal, is_new: bool) -> None:
            self.metrics.refusals.labels(site, refusal.cause).inc()
            if is_new:
                self.journal.note("refused", job=name, site=site, **refusal.model_dump())

        def participants(terms: Terms) -> Participants:
            return Participants(
                terms,
                activity,
                transport=transport,
                roster=self.roster,
                clock=SystemClock(),
                on_refusal=on_refusal,
            )

        match (job := self.home.jobs.get(name)).kind:
            case JobKind.TRAIN:
                sites, seconds = participants(training_terms(job)), self.metrics.round_seconds
                Training(
                    name, sites, self.home, self.uploads, self.sums, self.journal, seconds.observe
                ).run()
            case JobKind.DESCRIBE:
                describe(participants(training_terms(job)), self.home, self.sums)
            case JobKind.EVALUATE:
                evaluate(job, participants(evaluation_terms(job)), self.home, self.sums)
