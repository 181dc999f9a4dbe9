"""Quorum, deadlines and back-off, with no process and no real time."""

from itertools import pairwise

import pytest

from coordinator.rounds.ports import JobFailedError, JobInterruptedError
from coordinator.rounds.sums import Round, Sums
from fedmore.errors import Cause
from fedmore.protocol.messages import Refusal, Summarise, Uploaded
from fedmore.protocol.status import State
from tests.support.fakes import FakeFederation, Site, StuckError


def one_round(federation):
    """Those whose updates are added, and why each other site is left out."""
    participants = federation.participants
    sites = participants.wait_for_quorum()
    instructions = {site: participants.instruct(Summarise) for site in sites}
    this = Round(job="job", number=0, parent=None, invited=sites, key_fingerprint="", started_at=0)
    with federation.sums.gather(
        participants, "training", instructions, Uploaded, participants.quorum, of=this
    ) as found:
        return "".join(found.uploads), participants.left_out(found.uploads, sites)


def refusal(cause):
    return Refusal(cause=cause, reason=f"Because of {cause}.")


def test_a_round_ends_when_its_slowest_site_answers():
    federation = FakeFederation({"a": Site(1), "b": Site(7), "c": Site(2)}, quorum=2)
    assert (one_round(federation), federation.time) == (("abc", {}), 7)


def test_with_its_quorum_it_ends_at_the_deadline():
    sites = {"a": Site(1), "b": Site(1), "c": Site(500)}
    federation = FakeFederation(sites, quorum=2, deadline_seconds=60)
    assert one_round(federation) == ("ab", {"c": "It missed the deadline."})
    assert federation.time == pytest.approx(60, abs=0.2)


@pytest.mark.parametrize(
    ("quorum", "fast", "slow"),
    [
        (3, Site(), Site(500)),
        (2, Site(min_sites=3), Site(500)),
    ],
    ids=["the quorum", "a site's minimum"],
)
def test_it_waits_past_the_deadline_for_what_a_sum_needs(quorum, fast, slow):
    sites = {"a": fast, "b": Site(), "c": slow}
    federation = FakeFederation(sites, quorum=quorum, deadline_seconds=60)
    assert (one_round(federation), federation.time) == (("abc", {}), 500)
    assert federation.details[-1] == "training: waiting for c, past the deadline"


def test_a_site_that_leaves_is_not_waited_for():
    sites = {"a": Site(), "b": Site(), "c": Site(500)}
    sites["c"].connected_until = 20
    federation = FakeFederation(sites, quorum=2)
    assert one_round(federation) == ("ab", {"c": "It was not connected."})
    assert federation.time == 20


def test_past_the_deadline_a_newcomer_stands_in_for_a_slow_site():
    sites = {"a": Site(), "b": Site(9000), "c": Site()}
    sites["c"].connected_from = 100
    federation = FakeFederation(sites, quorum=2, deadline_seconds=60)
    assert (one_round(federation)[0], federation.time) == ("", 100)
    assert one_round(federation)[0] == "ac"


@pytest.mark.parametrize("odd", [{"words": 9}, {"layout": "another"}])
def test_an_update_of_another_size_is_left_out_and_releases_nothing(odd):
    federation = FakeFederation(sites := {"a": Site(), "b": Site(**odd), "c": Site()}, quorum=2)
    assert one_round(federation) == ("ac", {"b": "The site's reply makes no sense."})
    assert [len(site.released) for site in sites.values()] == [1, 0, 1]


def test_the_others_make_a_new_group_without_a_member_whose_words_are_late():
    sites = {"a": Site(), "b": Site(), "c": Site(seconds_to_upload=500)}
    federation = FakeFederation(sites, quorum=2, deadline_seconds=60)
    assert one_round(federation) == ("ab", {"c": "It missed the deadline."})
    assert federation.time == pytest.approx(61, abs=0.3)
    assert [(len(s.uploads), len(s.released)) for s in sites.values()] == [(2, 1), (2, 1), (1, 0)]


@pytest.mark.parametrize(("quorum", "group", "uploads"), [(2, "ab", 2), (3, "abc", 1)])
def test_a_member_that_loses_its_link_is_waited_for_only_if_it_is_needed(quorum, group, uploads):
    sites = {"a": Site(), "b": Site(), "c": Site(seconds_to_upload=10)}
    sites["c"].connected_until, sites["c"].back_at = 5, 100
    assert one_round(FakeFederation(sites, quorum=quorum))[0] == group
    assert len(sites["a"].uploads) == uploads


def test_a_member_that_never_returns_ends_the_group_and_nobody_releases():
    sites = {"a": Site(), "b": Site(), "c": Site(seconds_to_upload=10)}
    sites["c"].connected_until = 5
    assert one_round(federation := FakeFederation(sites))[0] == ""
    assert federation.time == pytest.approx(605, abs=0.3)
    assert not any(site.released for site in sites.values())


@pytest.mark.parametrize(("back_at", "group"), [(20, "abc"), (9000, "")])
def test_a_restarted_coordinator_finishes_a_group_whose_words_are_whole(back_at, group):
    sites = {"a": Site(), "b": Site(seconds_to_upload=2), "c": Site()}
    sites["c"].connected_until, sites["c"].back_at = 2, back_at
    federation = FakeFederation(sites)
    federation.on_tick = lambda: federation.time == 10 and federation.activity.interrupted.set()
    with pytest.raises(JobInterruptedError):
        one_round(federation)
    assert [len(site.released) for site in sites.values()] == [1, 1, 0]
    federation.sums = Sums(federation.inbox, federation, federation)
    with federation.sums.finish("job", lambda kept: kept.job == "job", federation.sleep) as found:
        assert "".join(found[1] if found else "") == group
    assert (federation.inbox.words, federation.inbox.notes()) == ({}, [])
    assert all(len(site.uploads) == 1 for site in sites.values())


def test_a_minimum_that_is_raised_in_mid_job_makes_it_wait_and_say_why():
    federation = FakeFederation(sites := {"a": Site(), "b": Site()}, quorum=2)
    one_round(federation)
    sites["a"].ready = sites["a"].ready.model_copy(update={"min_sites": 4})
    assert one_round(federation)[0] == ""
    with pytest.raises(StuckError, match="min_sites is 4 or more at a"):
        one_round(federation)


def test_a_site_that_keeps_declining_does_not_restart_slow_work():
    sites = {"a": Site(), "b": Site(100, seconds_to_upload=100), "c": Site()}
    sites["c"].refusal = refusal(Cause.APPROVAL)
    assert one_round(FakeFederation(sites, quorum=2, deadline_seconds=10))[0] == "ab"


def test_a_job_short_of_its_quorum_waits_and_says_why():
    sites = {"a": Site(), "b": Site(), "c": Site()}
    sites["c"].connected_from = 50
    federation = FakeFederation(sites)
    assert one_round(federation)[0] == "abc"
    assert federation.details[0] == "needs 3 sites and has 2; not connected: c"


def test_a_site_that_declines_is_asked_again_ever_less_often_and_reported_once():
    sites = {"a": Site(), "b": Site()}
    sites["b"].refusal = refusal(Cause.APPROVAL)
    federation = FakeFederation(sites, quorum=2)
    with pytest.raises(StuckError, match="declining: b"):
        one_round(federation)
    pauses = [round(after - before) for before, after in pairwise(sites["b"].asked_at)]
    assert pauses[:8] == [1, 2, 4, 8, 16, 30, 30, 30]
    assert [is_new for _, is_new in federation.refusals].count(True) == 1
    assert federation.activity.state == State.WAITING


def test_a_restarted_agent_is_asked_at_once():
    sites = {"a": Site(0), "b": Site(0), "c": Site(0)}
    sites["c"].refusal = refusal(Cause.DISK)
    federation = FakeFederation(sites, quorum=2)
    assert one_round(federation) == ("ab", {"c": "Because of disk."})
    sites["c"].refusal = None
    assert one_round(federation)[0] == "ab"
    sites["c"].instance = "second"
    assert (one_round(federation)[0], federation.time) == ("abc", 0)


@pytest.mark.parametrize("cause", [Cause.SETTINGS, Cause.REJECTED, Cause.OFFER])
def test_a_job_fails_at_once_when_waiting_cannot_help(cause):
    sites = {"a": Site(), "b": Site(), "c": Site()}
    sites["b"].refusal = sites["c"].refusal = refusal(cause)
    federation = FakeFederation(sites, quorum=2)
    with pytest.raises(JobFailedError, match=f"b, c: Because of {cause}"):
        one_round(federation)
    assert federation.time == 0


def test_an_offer_that_stops_fitting_in_mid_job_only_makes_it_wait():
    federation = FakeFederation(sites := {"a": Site(), "b": Site()}, quorum=2)
    one_round(federation)
    federation.participants.note_commit()
    sites["b"].refusal = refusal(Cause.OFFER)
    assert one_round(federation)[0] == ""
    with pytest.raises(StuckError, match="declining: b"):
        one_round(federation)


@pytest.mark.parametrize("new_key", ["another", "other"])
def test_in_a_tie_a_job_keeps_its_key_however_the_keys_sort(new_key):
    sites = {"a": Site(), "b": Site()}
    participants = FakeFederation(sites, quorum=2).participants
    participants.wait_for_quorum()
    sites["a"].key_fingerprint = new_key
    participants.wait_for_quorum()
    assert participants.key_fingerprint == "key"


def test_a_job_goes_on_under_the_key_that_most_sites_have_changed_to():
    federation = FakeFederation(sites := {"a": Site(), "b": Site()}, quorum=2)
    one_round(federation)
    federation.participants.note_commit()
    sites["a"].key_fingerprint = sites["b"].key_fingerprint = "another"
    assert one_round(federation)[0] == "ab"
    assert federation.participants.key_fingerprint == "another"


def test_a_cancelled_job_asks_nobody():
    federation = FakeFederation(sites := {"a": Site(), "b": Site()}, quorum=2)
    federation.activity.interrupted.set()
    with pytest.raises(JobInterruptedError):
        one_round(federation)
    assert sites["a"].asked_at == []
