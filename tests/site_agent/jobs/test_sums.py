"""A site's side of a sum, against a coordinator that follows a script."""

from itertools import count
from types import SimpleNamespace

import pytest
from torch import nn

from fedmore.audit import AuditLog
from fedmore.errors import Cause, RefusalError
from fedmore.protocol.groups import Stage, Standing
from site_agent.jobs.sums import Sums
from site_agent.seal.layout import Layout
from site_agent.seal.tickets import GroupError
from site_agent.storage.vault import Vault
from tests.support.sealing import draft

MODEL = nn.Linear(2, 1)


@pytest.fixture
def join(key, tmp_path):
    def part(site):
        return draft(key, Layout.of(MODEL, 8), MODEL.state_dict(), site)

    def join(*stages, is_replayed=False, before_release=lambda: None):
        script, other = iter(stages), part("south").attempt().ticket.content

        def apply(application):
            join.sent.append(application)
            second = other if is_replayed else part("south").attempt().ticket.content
            return Standing(stage=next(script), tickets=(application.ticket, second))

        link = SimpleNamespace(apply=apply, upload=lambda *_, with_receipt: None)
        home = SimpleNamespace(
            vault=Vault.create(tmp_path, tmp_path / "key"), audit=AuditLog(tmp_path)
        )
        Sums(home, link).join(
            "token",
            part("north"),
            require_group=lambda sites: None,
            on_sending=lambda sealed, sites: None,
            before_release=before_release,
        )

    join.sent = []
    return join


def test_each_group_gets_a_new_ticket_and_only_a_whole_one_a_receipt(join):
    join(Stage.NAMED, Stage.BROKEN, Stage.NAMED, Stage.NAMED, Stage.WHOLE, Stage.OVER)
    assert [bool(each.receipt) for each in join.sent] == [False] * 5 + [True]
    assert len({each.ticket for each in join.sent}) == 2


def test_after_a_pause_it_asks_again_before_it_sends_its_receipt(join, monkeypatch):
    clock = SimpleNamespace(monotonic=count(step=60).__next__)
    monkeypatch.setattr("site_agent.jobs.sums.time", clock)
    join(Stage.NAMED, Stage.WHOLE, Stage.OVER)
    assert [each.receipt for each in join.sent] == [b""] * 3


def test_another_sites_ticket_from_an_earlier_group_is_refused(join):
    with pytest.raises(GroupError, match="a ticket in it has served a group already"):
        join(Stage.NAMED, Stage.BROKEN, Stage.NAMED, is_replayed=True)


def test_a_job_that_is_rejected_in_the_meantime_gets_no_receipt(join):
    def reject():
        raise RefusalError(Cause.REJECTED, "No.")

    with pytest.raises(RefusalError, match="No"):
        join(Stage.NAMED, Stage.WHOLE, before_release=reject)
    assert not any(each.receipt for each in join.sent)
