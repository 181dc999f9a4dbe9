"""Gathering one sum: tickets, a group, its words, and last of all its receipts.

Sites' calls and the job's own thread both move it on, under one lock.
"""

import secrets
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from coordinator.rounds.ports import Asking, Clock, Inbox, Roster
from coordinator.rounds.quorum import in_agreement, largest_group
from fedmore.protocol.groups import Application, Stage, Standing
from fedmore.protocol.messages import Message

RETURN_SECONDS = 600.0
"""How long a group waits for a member that has lost its link, if it cannot do without it."""
REPLY_SECONDS = 30.0
"""For what takes no work: a reply, a new ticket, or a receipt after a restart."""


class Entrant(Message):
    application: Application
    instance: str
    """Of its agent, whose memory holds the ticket's private half."""


class Group(Message):
    name: str
    members: dict[str, Entrant]

    def upload(self, site: str) -> str:
        return f"{self.name}-{site}"

    @property
    def uploads(self) -> dict[str, str]:
        return {site: self.upload(site) for site in self.members}


@dataclass(frozen=True)
class Rules:
    fewest_in_a_group: int
    fewest_answers: int
    """Those that reply with no ticket count too, as a site that withholds its totals does."""
    needs_a_group: bool
    """Past the deadline too. Figures can do without one."""
    seconds: float
    """How long a member may take over its words before the others may go on without it."""
    on_whole: Callable[[Group], None] | None = None
    """If the group is to outlast a restart. It is called before any receipt is asked for."""


class Gathering:
    def __init__(
        self, tokens: Mapping[str, str], rules: Rules, inbox: Inbox, roster: Roster, clock: Clock
    ) -> None:
        self.group: Group | None = None
        self.is_over = self.is_complete = False
        self.misfits: set[str] = set()
        """Those whose part does not fit the others'."""
        self.minimums: dict[str, int] = {}
        """The fewest sites in a sum, as each site has last asked for."""
        self._tokens, self._rules = tokens, rules
        self._inbox, self._roster, self._clock = inbox, roster, clock
        self._changed = threading.Condition()
        self._asking = Asking(outstanding=frozenset(tokens))
        self._entrants: dict[str, Entrant] = {}
        self._instances: dict[str, str] = {}
        """Of each site that has ever brought a ticket."""
        self._spent: set[bytes] = set()
        self._dropped: set[str] = set()
        self._is_whole = self._is_resumed = False
        self._since = clock.now()
        """When a group was last named or broken, or the gathering ended."""
        self._all_there_at = clock.now()

    def restore(self, group: Group) -> None:
        """After a restart, take up a group whose words were whole."""
        self.group, self._is_whole = group, True
        self.keep_to_its_group()

    def keep_to_its_group(self) -> bool:
        """Only wait for the last receipts from now on. Says whether there are any words to keep."""
        with self._changed:
            self._is_resumed, self._since = True, self._clock.now()
            return self._is_whole

    def expects(self, site: str, token: str) -> bool:
        return self._tokens.get(site) == token

    def apply(self, site: str, application: Application, seconds: float) -> Standing:
        """Take a site's ticket or receipt, and wait up to so long for news of it."""
        with self._changed:
            if (stage := self._stage(site, application.ticket)) == Stage.WAITING:
                self._enter(site, application)
            elif stage == Stage.WHOLE and self.group and application.receipt:
                self._inbox.add_receipt(self.group.upload(site), application.receipt)
            self._advance()
            self._changed.wait_for(
                lambda: self._stage(site, application.ticket) != application.known, seconds
            )
            stage, group = self._stage(site, application.ticket), self.group
            if not (group and stage == Stage.NAMED):
                return Standing(stage=stage)
            tickets = tuple(member.application.ticket for member in group.members.values())
            return Standing(stage=stage, tickets=tickets, upload=group.upload(site))

    def awaited(self, asking: Asking) -> list[str]:
        """Move on as far as can be, and say for whom it waits. With nobody, it has ended."""
        with self._changed:
            self._asking = asking
            if awaited := self._advance():
                return awaited
            if self._clock.now() > self._since + REPLY_SECONDS:
                return []
            return [s for s in self._present() if self._is_same_agent(s, self._instances.get(s))]

    def end(self) -> None:
        with self._changed:
            if not self.is_over:
                self.is_over, self._since = True, self._clock.now()
            self._changed.notify_all()

    def discard(self) -> None:
        self.end()
        with self._changed:
            self._close_group()

    def _stage(self, site: str, ticket: bytes) -> Stage:
        if self.is_over or site in self._dropped:
            return Stage.OVER
        member = self.group.members.get(site) if self.group else None
        if member and member.application.ticket == ticket:
            return Stage.WHOLE if self._is_whole else Stage.NAMED
        return Stage.BROKEN if ticket in self._spent else Stage.WAITING

    def _enter(self, site: str, application: Application) -> None:
        if self.group and site in self._owing(self.group, until_the_end=True):
            self._break()  # It has lost the ticket that the group has.
        agent = self._roster.connected().get(site)
        self.minimums[site] = application.min_sites
        self._instances[site] = instance = agent.instance if agent else ""
        self._entrants[site] = Entrant(application=application, instance=instance)

    def _advance(self) -> list[str]:
        awaited: list[str] = []
        while not (awaited or self.is_over):
            awaited = self._follow(self.group) if self.group else self._name_a_group()
        return awaited

    def _name_a_group(self) -> list[str]:
        present = self._present()
        # Each ticket asks this, so the usual answer is found without looking at every entrant.
        if not self._asking.is_overdue and (
            waiting := [s for s in present if s not in self._entrants]
        ):
            return waiting
        entrants = {
            site: entrant
            for site, entrant in self._entrants.items()
            if site in present and self._is_same_agent(site, entrant.instance)
        }
        is_enough = len(entrants) + self._asking.answers >= self._rules.fewest_answers
        members = self._choose(entrants) if is_enough else []
        if waiting := [site for site in present if site not in entrants]:
            is_soon = self._clock.now() < self._since + REPLY_SECONDS
            is_returning = is_soon and any(site in self._instances for site in waiting)
            can_do_without = is_enough and not self._rules.needs_a_group
            can_stop = members or can_do_without or self._asking.has_newcomer
            if is_returning or not (self._asking.is_overdue and can_stop):
                return waiting
        self.misfits |= entrants.keys() - set(_agreeing(entrants))
        if not members:
            self.end()
            return []
        self.group = Group(name=secrets.token_hex(16), members={s: entrants[s] for s in members})
        self._since = self._all_there_at = self._clock.now()
        most_words = entrants[members[0]].application.most_words
        self._inbox.expect(self.group.uploads, most_words, durable=bool(self._rules.on_whole))
        self._changed.notify_all()
        return []

    def _follow(self, group: Group) -> list[str]:
        if owing := self._owing(group):
            self._break_if_held_up(group, owing)
            return owing if self.group else []
        if self._is_whole:
            self.is_complete = True
            self.end()
            return []
        sizes = {site: self._inbox.word_count(name) for site, name in group.uploads.items()}
        if odd := sizes.keys() - set(in_agreement(sizes)):
            self.misfits |= odd
            self._dropped |= odd
            self._break()
            return []
        if self._rules.on_whole:
            self._rules.on_whole(group)
        self._is_whole, self._since = True, self._clock.now()
        self._changed.notify_all()
        return []

    def _break_if_held_up(self, group: Group, owing: list[str]) -> None:
        now, needed = self._clock.now(), self._owing(group, until_the_end=True)
        has_failed = any(
            site not in self._asking.outstanding
            or not self._is_same_agent(site, group.members[site].instance)
            for site in needed
        )
        # After a restart, all are away for a while.
        away = set() if self._is_resumed else set(filter(self._roster.is_gone, needed))
        self._all_there_at = self._all_there_at if away else now
        seconds = REPLY_SECONDS if self._is_resumed else self._rules.seconds
        late = set(owing) if now > self._since + seconds else set()
        others = {site: m for site, m in group.members.items() if site not in away | late}
        can_go_on = self._is_resumed or self._asking.has_newcomer or self._choose(others)
        if (away or late) and can_go_on:
            self._dropped |= late - away
        if (
            has_failed
            or ((away or late) and can_go_on)
            or now > self._all_there_at + RETURN_SECONDS
        ):
            self._break()

    def _owing(self, group: Group, *, until_the_end: bool = False) -> list[str]:
        """The members that the group's present stage waits for, or that any stage will."""
        if self._is_whole or until_the_end:
            return [site for site, name in group.uploads.items() if not self._inbox.receipt(name)]
        return [s for s, name in group.uploads.items() if self._inbox.word_count(name) is None]

    def _break(self) -> None:
        for site, member in self.group.members.items() if self.group else ():
            self._spent.add(member.application.ticket)
            self._entrants.pop(site, None)
        self._close_group()
        self._since = self._clock.now()
        self._changed.notify_all()
        if self._is_resumed:
            self.end()

    def _close_group(self) -> None:
        if self.group:
            self._inbox.close(self.group.uploads.values())
        self.group, self._is_whole, self.is_complete = None, False, False

    def _choose(self, entrants: Mapping[str, Entrant]) -> list[str]:
        minimums = {site: entrants[site].application.min_sites for site in _agreeing(entrants)}
        return largest_group(minimums, self._rules.fewest_in_a_group)

    def _present(self) -> list[str]:
        awaited = self._asking.outstanding - self._dropped
        return sorted(site for site in awaited if not self._roster.is_gone(site))

    def _is_same_agent(self, site: str, instance: str | None) -> bool:
        """One that has just lost its link is taken to be."""
        agent = self._roster.connected().get(site)
        return instance is not None and (not (agent and instance) or agent.instance == instance)


def _agreeing(entrants: Mapping[str, Entrant]) -> Collection[str]:
    applications = ((site, entrant.application) for site, entrant in entrants.items())
    return in_agreement({site: (own.layout, own.most_words) for site, own in applications})
