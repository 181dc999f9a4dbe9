"""The sites of the running job: who is ready, and asking them to work."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from flwr.serverapp import Grid

from coordinator.activity import Activity
from coordinator.backoff import FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS, Backoff
from coordinator.flower.courier import UNINTELLIGIBLE, Courier
from coordinator.parts import Parts
from coordinator.quorum import largest_group
from coordinator.shortfall import describe_shortfall
from coordinator.store.jobs import JobEndedError
from coordinator.store.offers import recorded_offers
from fedmore.messages import Cause, Instruction, LaterEvaluation, Prepare, Ready, Refusal, Reply
from fedmore.settings import JobSettings
from fedmore.status import State, by_reason, list_sites

Answer = TypeVar("Answer", bound=Reply)

_TICK_SECONDS = 0.1


class JobFailedError(Exception):
    """The job cannot go on, whatever the sites do."""


class Team:
    def __init__(self, parts: Parts, courier: Courier, grid: Grid, activity: Activity) -> None:
        job = parts.jobs.get(activity.job)
        self.settings = JobSettings.model_validate(job.settings)
        self.quorum = self.settings.quorum
        self._job, self._subject, self._later = job, job.name, None
        self._has_begun = bool(job.readers) and not job.evaluation
        if job.evaluation:
            self.quorum = len(set(job.evaluation["sites"])) or 1
            self._subject = job.evaluation["job"]
            self._later = LaterEvaluation(name=job.name, purpose=job.evaluation.get("purpose", ""))
        self.key_fingerprint = job.key_fingerprint or ""
        self._key_is_settled = bool(job.key_fingerprint)
        self._parts = parts
        self._courier = courier
        self._grid = grid
        self._activity = activity
        self._instances: dict[str, str] = {}
        self._ready: dict[str, Ready] = {}
        self._backoff = Backoff(activity)
        self._began_at = self._ask_again_at = time.monotonic()

    def members(self) -> list[str]:
        return list(filter(self._job.admits, self._parts.home.members.sites()))

    def muster(self, to_train: bool = True) -> dict[str, Ready]:
        """Wait until enough sites are connected and ready, and give those."""
        while True:
            self._check_interrupted()
            members = self.members()
            present = self._present(members)
            self._fail_if_hopeless(members)
            self._fail_if_key_has_changed(present)
            unprepared = [
                site for site in present if site not in self._ready and self._backoff.is_due(site)
            ]
            if unprepared and len(present) >= self.quorum:
                self._prepare(unprepared, present)
                continue
            ready = {site: self._ready[site] for site in present if site in self._ready}
            if to_train:
                ready = {site: answer for site, answer in ready.items() if answer.count}
                group = largest_group({s: r.min_sites for s, r in ready.items()}, self.quorum)
            else:
                group = list(ready) if len(ready) >= self.quorum else []
            if len(ready) >= self.quorum and self._ask_again(ready.keys() - set(group)):
                continue
            # Sites that are reconnecting, as after a restart, should not miss the round.
            if group and all(map(self._parts.presence.is_gone, set(members) - set(present))):
                return {site: ready[site] for site in group}
            if not group:
                self._activity.report(State.WAITING, self._shortfall(members, ready))
            self._activity.interrupted.wait(_TICK_SECONDS)

    def instruct(self, kind: type[Instruction], **fields: Any) -> Instruction:
        return kind(
            job=self._subject,
            settings=self.settings.as_given(),
            key_fingerprint=self.key_fingerprint,
            asked_by=self._job.submitted_by,
            later=self._later,
            ticket=secrets.token_hex(16),
            **fields,
        )

    def ask(
        self,
        doing: str,
        instructions: Mapping[str, Instruction],
        expected: type[Answer],
        enough: Callable[[Collection[str]], object],
        rounds: int = 1,
    ) -> dict[str, Answer]:
        """Wait for every site that is still there, up to the deadline. Gives the good answers."""
        answers: dict[str, Answer] = {}
        outstanding = set(instructions)
        began = time.monotonic()
        deadline = began + rounds * self.settings.deadline_seconds
        only_asking_again = expected is Ready and self._activity.state == State.WAITING
        with self._courier.send(self._grid, instructions) as collect:
            while awaited := sorted(s for s in outstanding if not self._parts.presence.is_gone(s)):
                if self._activity.interrupted.is_set():
                    break
                overdue = time.monotonic() > deadline
                if overdue and (enough(answers) or self._has_newcomer(instructions)):
                    break
                state = State.WAITING if overdue else State.RUNNING
                late = ", past the deadline" if overdue else ""
                # Asking again those who declined is still waiting, until one of them agrees.
                if not (only_asking_again and time.monotonic() < began + FIRST_RETRY_SECONDS):
                    self._activity.report(
                        state, f"{doing}: waiting for {list_sites(awaited)}{late}", awaited
                    )
                for site, reply in collect(_TICK_SECONDS).items():
                    outstanding.discard(site)
                    if isinstance(reply, expected):
                        answers[site] = reply
                    else:
                        self.decline(site, reply if isinstance(reply, Refusal) else UNINTELLIGIBLE)
        self._check_interrupted()
        if not only_asking_again:
            self._activity.report(State.RUNNING, doing)
        for site in answers.keys() & self._backoff.declined.keys():
            if expected is not Ready or self._backoff.declined[site].while_preparing:
                self._backoff.forgive(site)
        return answers

    def decline(self, site: str, refusal: Refusal) -> None:
        """Leave a site out for a while, longer each time, and then prepare it again."""
        preparing = self._ready.pop(site, None) is None
        self._parts.metrics.refusals.labels(site, refusal.cause).inc()
        if self._backoff.add(site, refusal, preparing):
            self._parts.note("refused", job=self._activity.job, site=site, **refusal.model_dump())

    def rejects_aggregate(self, sites: Collection[str]) -> bool:
        causes = (self._activity.refusals.get(site) for site in sites)
        return any(refusal and refusal.cause == Cause.AGGREGATE for refusal in causes)

    def forget_refusals(self) -> None:
        self._backoff.forgive(*self._backoff.declined)

    def note_commit(self) -> None:
        """There is an aggregate now, which fixes the key and gives every site a fresh chance."""
        self._key_is_settled = self._has_begun = True
        self._backoff.next_round()

    def left_out(self, contributors: Collection[str], invited: Collection[str]) -> dict[str, str]:
        reasons = {}
        for site in set(self.members()) - set(contributors) - self.only_evaluating():
            ready = self._ready.get(site)
            if (
                ready
                and ready.min_sites > len(contributors)
                and site in self._parts.presence.seats()
            ):
                reasons[site] = f"It requires {ready.min_sites} sites (min_sites)."
            else:
                reasons[site] = self.why_absent(site, was_asked=site in invited)
        return reasons

    def why_absent(self, site: str, was_asked: bool) -> str:
        if not self._job.admits(site):
            return "It was not asked."
        if refusal := self._activity.refusals.get(site):
            return refusal.reason
        if site not in self._parts.presence.seats():
            return "It was not connected."
        return "It missed the deadline." if was_asked else "It came too late."

    def only_evaluating(self) -> set[str]:
        if self._job.evaluation:
            return set()
        idle = {site for site, ready in self._ready.items() if not ready.count}
        return idle | set(self.settings.evaluation_sites)

    def _present(self, members: list[str]) -> list[str]:
        """Those connected. What was known of an agent is forgotten when it restarts."""
        seats = {site: s for site, s in self._parts.presence.seats().items() if site in members}
        for site, seat in seats.items():
            if self._instances.get(site) != seat.instance:
                self._instances[site] = seat.instance
                self._ready.pop(site, None)
                self._backoff.forgive(site)
        if seats and not self._key_is_settled:
            keys = Counter(sorted(seat.key_fingerprint for seat in seats.values()))
            if (commonest := keys.most_common(1)[0][0]) != self.key_fingerprint:
                self.key_fingerprint = commonest
                self._ready.clear()
        return sorted(seats)

    def _ask_again(self, demanding: Collection[str]) -> bool:
        """Sites that want more company than there is may have lowered their minimum since."""
        if not demanding or time.monotonic() < self._ask_again_at:
            return False
        waited = time.monotonic() - self._began_at
        self._ask_again_at = time.monotonic() + min(max(waited, 1), LONGEST_RETRY_SECONDS)
        for site in demanding:
            del self._ready[site]
        return True

    def _has_newcomer(self, asked: Collection[str]) -> bool:
        """Whether a site could now stand in for one that is overdue."""
        present = self._present(self.members())
        return any(
            s not in asked and s not in self._ready and self._backoff.is_due(s) for s in present
        )

    def _prepare(self, sites: list[str], present: list[str]) -> None:
        already, declined = (
            sum(site in self._ready for site in present),
            dict(self._backoff.declined),
        )
        answers = self.ask(
            "preparing data",
            {site: self.instruct(Prepare) for site in sites},
            Ready,
            enough=lambda answered: already + len(answered) >= self.quorum,
        )
        self._ready |= answers
        self._activity.ready |= answers.keys()
        for site in set(sites) - set(answers):
            if self._backoff.declined.get(site) is declined.get(site):
                self.decline(
                    site, Refusal(cause=Cause.STALE, reason="It did not get ready in time.")
                )

    def _fail_if_hopeless(self, members: list[str]) -> None:
        """An offer that stops fitting in mid-job may be a slip, and must not cost the rounds."""
        decided = {Cause.REJECTED} if self._has_begun else {Cause.REJECTED, Cause.OFFER}
        refusals = {
            site: declined.refusal
            for site, declined in self._backoff.declined.items()
            if site in self._backoff.ruled_out or declined.refusal.cause in decided
        }
        if refusals and len(self._possible(members) - refusals.keys()) < self.quorum:
            unfit = any(refusal.cause == Cause.OFFER for refusal in refusals.values())
            reasons = by_reason({site: refusal.reason for site, refusal in refusals.items()})
            raise JobFailedError("Too few sites' offers fit the job. " * unfit + reasons)

    def _possible(self, members: list[str]) -> set[str]:
        """Those that could count towards the quorum, even if they have yet to answer."""
        if self._job.evaluation:
            return set(members)
        offers, name = recorded_offers(self._parts.home.database), self.settings.dataset_name
        idle = {site for site, own in offers.items() if name in own and own[name].evaluate_only}
        return set(members) - idle - self.only_evaluating()

    def _fail_if_key_has_changed(self, present: list[str]) -> None:
        seats = self._parts.presence.seats()
        keys = [seats[site].key_fingerprint for site in present if site in seats]
        changed = len(keys) >= self.quorum and self.key_fingerprint not in keys
        if changed and self._key_is_settled:
            remedy = (
                "A model under the old key can no longer be evaluated."
                if self._job.evaluation
                else "Submit the job again."
            )
            raise JobFailedError(f"Its sites have changed their shared key. {remedy}")

    def _shortfall(self, members: list[str], ready: Mapping[str, Ready]) -> str:
        return describe_shortfall(
            self.quorum,
            members,
            ready,
            connected=self._parts.presence.seats(),
            refusing=self._activity.refusals,
            only_evaluating=self.only_evaluating(),
            open_to_all=not self.settings.sites,
        )

    def _check_interrupted(self) -> None:
        if self._activity.interrupted.is_set():
            raise JobEndedError
