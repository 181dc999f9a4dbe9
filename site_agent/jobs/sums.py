"""A site's side of a sum: its ticket, then its words, and last of all its receipt."""

import hashlib
import json
import time
from collections.abc import Callable, Sequence

from fedmore.errors import Denial, RefusalError
from fedmore.protocol.groups import Application, Stage, Standing
from fedmore.protocol.sealed import Sealed
from site_agent.home import SiteHome
from site_agent.network.transfer import Link
from site_agent.seal.sealer import Draft
from site_agent.seal.tickets import GroupError

_FRESH_SECONDS = 4.0
"""Less than any group waits for a receipt."""
_RELEASES_REMEMBERED = 256


class Sums:
    def __init__(self, home: SiteHome, link: Link) -> None:
        self._home = home
        self._link = link
        self._seen: tuple[bytes, set[bytes]] = b"", set()
        """The tickets of the earlier groups for one sum."""

    def join(
        self,
        token: str,
        draft: Draft,
        *,
        require_group: Callable[[Sequence[str]], None],
        on_sending: Callable[[Sealed, Sequence[str]], None],
        before_release: Callable[[], object],
    ) -> None:
        """Until the sum is complete, or wants nothing more of this site."""
        stage = Stage.BROKEN
        while stage == Stage.BROKEN:
            attempt = draft.attempt()
            application = Application(
                token=token,
                ticket=attempt.ticket.content,
                min_sites=draft.contribution.min_sites,
                layout=draft.layout.digest,
                most_words=draft.most_words,
            )
            standing = self._wait(application, Stage.WAITING)
            if (stage := standing.stage) in {Stage.BROKEN, Stage.OVER}:
                continue
            group = attempt.ticket.enter(standing.tickets)
            self._require_new(draft.bound_to, standing.tickets)
            require_group(sites := [member.site for member in group.members])
            on_sending(sealed := attempt.seal(group), sites)
            self._upload(standing.upload, sealed)
            stage = self._wait(application, Stage.NAMED).stage
            while stage == Stage.WHOLE:
                told_at = time.monotonic()
                before_release()
                self._note_release(draft, sites)
                # After a pause, the group may have closed, so that is asked first.
                is_fresh = time.monotonic() < told_at + _FRESH_SECONDS
                release = {"known": stage, "receipt": sealed.receipts[0]} if is_fresh else {}
                request = application.model_copy(update=release)
                stage = self._link.apply(request).stage

    def _wait(self, application: Application, known: Stage) -> Standing:
        application = application.model_copy(update={"known": known})
        while (standing := self._link.apply(application)).stage == known:
            pass
        return standing

    def _upload(self, name: str, sealed: Sealed) -> None:
        try:
            self._link.upload(name, sealed, with_receipt=False)
        except RefusalError as error:
            # If the group has closed, the next answer says whether another is wanted.
            if error.cause != Denial.UNWANTED:
                raise

    def _require_new(self, bound_to: bytes, tickets: Sequence[bytes]) -> None:
        seen = self._seen[1] if self._seen[0] == bound_to else set()
        if not seen.isdisjoint(tickets):
            raise GroupError("a ticket in it has served a group already")
        self._seen = bound_to, seen | set(tickets)

    def _note_release(self, draft: Draft, sites: Sequence[str]) -> None:
        """Two sums over different sites differ by some sites' parts, so the second is audited."""
        subject, vault = draft.subject, self._home.vault
        name = f"released.{subject.job}"
        what, now = (
            hashlib.sha256(x).hexdigest() for x in (draft.bound_to, " ".join(sites).encode())
        )
        released = json.loads(vault.get(name) or b"{}")
        if (earlier := released.pop(what, None)) == now:
            return
        if earlier:
            self._home.audit.record(
                "released_again",
                job=subject.job,
                kind=subject.kind,
                round=subject.round,
                sites=sites,
            )
        latest = [*released.items(), (what, now)][-_RELEASES_REMEMBERED:]
        vault.put(name, json.dumps(dict(latest)).encode())
