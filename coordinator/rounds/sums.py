"""The sum that each job is gathering, and those that a restart or a pause has interrupted."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic

from coordinator.rounds.gathering import Gathering, Group, Rules
from coordinator.rounds.participants import Answer, Participants
from coordinator.rounds.ports import UNINTELLIGIBLE, Asking, Clock, Inbox, Roster
from fedmore.errors import Denial, RefusalError
from fedmore.protocol.groups import Application, Standing
from fedmore.protocol.messages import Instruction, Message, Ready

_FEWEST_SECONDS_TO_UPLOAD = 5.0
_TICK_SECONDS = 0.1


class Round(Message):
    """What committing a round needs, besides its group."""

    job: str
    number: int
    parent: str | None
    invited: dict[str, Ready]
    key_fingerprint: str
    started_at: float


class _Kept(Message):
    round: Round
    group: Group


@dataclass(frozen=True)
class Gathered(Generic[Answer]):
    uploads: dict[str, str]
    """By site, the name of each member's words and receipt. It is empty if there is no sum."""
    answers: dict[str, Answer]


class Sums:
    def __init__(self, inbox: Inbox, roster: Roster, clock: Clock) -> None:
        self.inbox = inbox
        self._roster, self._clock = roster, clock
        self._current: dict[str, Gathering] = {}
        self._kept: dict[str, _Kept] = {}
        for note in inbox.notes():
            self._take_up(_Kept.model_validate_json(note))

    def apply(self, site: str, application: Application, seconds: float) -> Standing:
        for gathering in list(self._current.values()):
            if gathering.expects(site, application.token):
                return gathering.apply(site, application, seconds)
        raise RefusalError(Denial.UNWANTED, "No such ticket is wanted from this site now.")

    @contextmanager
    def gather(
        self,
        participants: Participants,
        doing: str,
        instructions: Mapping[str, Instruction],
        expected: type[Answer],
        needed: int,
        *,
        of: Round | None = None,
        rounds: int = 1,
    ) -> Iterator[Gathered[Answer]]:
        """`needed` sites must answer. A round's group needs as many, and outlasts a restart."""

        def keep(group: Group) -> None:
            if of:
                kept = _Kept(round=of, group=group)
                self.inbox.keep_note(group.name, kept.model_dump_json())
                self._kept[job] = kept

        self._discard(job := participants.job)
        seconds = max(participants.settings.deadline_seconds, _FEWEST_SECONDS_TO_UPLOAD)
        rules = Rules(needed if of else 2, needed, bool(of), seconds, keep if of else None)
        tokens = {site: instruction.token for site, instruction in instructions.items()}
        self._current[job] = gathering = self._gathering(tokens, rules)
        with self._until_done(job, gathering):
            answers = participants.ask(doing, instructions, expected, gathering.awaited, rounds)
            for site in sorted(gathering.misfits):
                participants.decline(site, UNINTELLIGIBLE)
                answers.pop(site, None)
            if of:
                participants.note_minimums(gathering.minimums)
            yield Gathered(_uploads_of(gathering), answers)

    @contextmanager
    def finish(
        self, job: str, is_wanted: Callable[[Round], bool], pause: Callable[[float], None]
    ) -> Iterator[tuple[Round, dict[str, str]] | None]:
        """The round that was interrupted, once its last receipts have come; or none."""
        kept, gathering = self._kept.get(job), self._current.get(job)
        if not (kept and gathering and is_wanted(kept.round)):
            self._discard(job)
            yield None
            return
        with self._until_done(job, gathering):
            while (
                gathering.awaited(Asking(frozenset(kept.group.members))) and not gathering.is_over
            ):
                pause(_TICK_SECONDS)
            yield (kept.round, uploads) if (uploads := _uploads_of(gathering)) else None

    def keep_only(self, jobs: Collection[str]) -> None:
        for job in set(self._current).difference(jobs):
            self._discard(job)
            del self._current[job]

    def _discard(self, job: str) -> None:
        if gathering := self._current.get(job):
            gathering.discard()
        self._kept.pop(job, None)

    @contextmanager
    def _until_done(self, job: str, gathering: Gathering) -> Iterator[None]:
        try:
            yield
        except BaseException:
            # Some receipts may be out, and another group could then be set against this one.
            if not (job in self._kept and gathering.keep_to_its_group()):
                self._discard(job)
            raise
        self._discard(job)

    def _gathering(self, tokens: Mapping[str, str], rules: Rules) -> Gathering:
        return Gathering(tokens, rules, self.inbox, self._roster, self._clock)

    def _take_up(self, kept: _Kept) -> None:
        tokens = {site: member.application.token for site, member in kept.group.members.items()}
        rules = Rules(len(tokens), len(tokens), needs_a_group=True, seconds=0)
        (gathering := self._gathering(tokens, rules)).restore(kept.group)
        self._current[kept.round.job], self._kept[kept.round.job] = gathering, kept


def _uploads_of(gathering: Gathering) -> dict[str, str]:
    return gathering.group.uploads if gathering.group and gathering.is_complete else {}
