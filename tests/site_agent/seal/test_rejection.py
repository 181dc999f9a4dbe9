"""A site opens nothing but a true mean of genuine updates, and joins nothing but a true group."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fedmore.errors import Cause, SealError
from fedmore.more.key import SharedKey
from site_agent.seal import sealer
from site_agent.seal.keyring import KeyRing
from site_agent.seal.layout import Layout
from site_agent.seal.receipt import Kind
from site_agent.seal.tickets import Group, GroupError, Member
from tests.support.plain import largest_difference
from tests.support.sealing import SUBJECT, add, draft, open_sum, seal_in_version_1, seal_together

MODEL = nn.Linear(9, 1)
LAYOUT = Layout.of(MODEL, 8)
KEY, STRANGER = SharedKey(bytes(32)), SharedKey(bytes([1] * 32))


def part(site, key=KEY, layout=LAYOUT, **changes):
    return draft(key, layout, MODEL.state_dict(), site, **changes)


def of_version_1(site, key=KEY, layout=LAYOUT, **changes):
    return seal_in_version_1(key, layout, MODEL.state_dict(), site, **changes)


def of_version_2(site, **changes):
    """By a site that checks no tickets, so that the opener's own checks are what is tested."""
    members = (Member(site=s, samples=10, min_sites=2, public_key="", scales="0101") for s in "abc")
    return part(site, **changes).attempt().seal(Group("one", tuple(members), {}))


@pytest.fixture(params=[of_version_1, of_version_2], ids=["version 1", "version 2"], scope="module")
def update(request):
    return request.param


@pytest.fixture(scope="module")
def parts(update):
    is_new = update is of_version_2
    return seal_together(map(part, "abc")) if is_new else list(map(update, "abc"))


@pytest.fixture(scope="module")
def genuine(parts):
    return add(parts)


def assert_rejected(sealed, reason, key=KEY):
    with pytest.raises(SealError, match=reason):
        open_sum(key, LAYOUT, sealed)


def test_the_untouched_sum_opens(genuine, update):
    for sealed in (genuine, add(list(map(update, "abc")))):
        assert largest_difference(open_sum(KEY, LAYOUT, sealed), MODEL.state_dict()) < 1e-6


def test_every_flipped_bit(genuine):
    for index, bit in np.ndindex(len(genuine.words), 32):
        words = genuine.words.copy()
        words[index] ^= 1 << bit
        assert_rejected(replace(genuine, words=words), "not the sum")


@given(st.data())
def test_top_bit_changes_in_any_set_of_words(genuine, data):
    # These would cancel in a check value taken modulo 2^32.
    words = genuine.words.copy()
    words[list(data.draw(st.sets(st.integers(0, len(words) - 1), min_size=1)))] ^= 2**31
    assert_rejected(replace(genuine, words=words), "not the sum")


@pytest.mark.parametrize("factor", [0, 2, 3, 2**32 - 1])
def test_a_scaled_sum(genuine, factor):
    assert_rejected(replace(genuine, words=genuine.words * np.uint32(factor)), "not the sum")


def test_a_shortened_sum(genuine):
    assert_rejected(replace(genuine, words=genuine.words[:-2]), "wrong length")


def test_a_dropped_receipt(genuine):
    assert_rejected(replace(genuine, receipts=genuine.receipts[:2]), "not the sum")


def test_a_dropped_update_whose_receipt_stays(genuine, parts):
    assert_rejected(replace(genuine, words=add(parts[:2]).words), "not the sum")


def test_a_doubled_site(parts, update):
    for again in (parts[0], update("a")):
        assert_rejected(add([*parts[:2], again]), "counted twice")


def test_every_changed_byte_of_a_receipt(genuine):
    first, *others = genuine.receipts
    for index in range(len(first)):
        forged = first[:index] + bytes([first[index] ^ 1]) + first[index + 1 :]
        assert_rejected(replace(genuine, receipts=(forged, *others)), "forged")


def test_a_forged_receipt(genuine, update):
    for receipt in (b"", b"\x01", b"\x02", update("c", key=STRANGER).receipts[0]):
        assert_rejected(replace(genuine, receipts=(*genuine.receipts[:2], receipt)), "forged")


def test_a_sum_that_claims_the_other_version(genuine):
    assert_rejected(replace(genuine, version=3 - genuine.version), "another version")


@pytest.mark.parametrize(
    ("field", "value"),
    [("round", 2), ("job", "other"), ("settings_digest", "other"), ("kind", Kind.INITIAL)],
)
def test_updates_for_something_else(update, field, value):
    other, reason = SUBJECT.model_copy(update={field: value}), field.replace("_", " ")
    assert_rejected(add([*map(update, "ab"), update("c", subject=other)]), f"another {reason}")
    assert_rejected(add([update(site, subject=other) for site in "abc"]), f"another {reason}")


def test_a_sum_of_two_parents(update):
    assert_rejected(add([*map(update, "ab"), update("c", parent="other")]), "different parents")


def test_an_update_of_another_model(update):
    other = update("c", layout=Layout.of(MODEL, 16))
    assert_rejected(add([*map(update, "ab"), other]), "another model")


def test_fewer_sites_than_one_of_them_demands(update):
    assert_rejected(add([update("a"), update("b", min_sites=3)]), "2 where 3")


@pytest.mark.parametrize("kind", [Kind.UPDATE, Kind.STATISTICS, Kind.TOTALS])
def test_a_part_of_a_sum_never_opens_alone(update, kind):
    subject = SUBJECT.model_copy(update={"kind": kind})
    with pytest.raises(SealError, match="too few sites"):
        open_sum(KEY, LAYOUT, update("a", subject=subject, min_sites=1), subject=subject)


def test_a_key_that_the_site_never_held_says_nothing_against_the_aggregate(genuine):
    with pytest.raises(SealError, match="another key") as caught:
        open_sum(STRANGER, LAYOUT, genuine)
    assert caught.value.cause == Cause.EARLIER_KEY


def test_an_earlier_key_opens():
    sealed, keys = add(seal_together(map(part, "abc"))), KeyRing(STRANGER, (KEY,))
    opened = sealer.open_sum(keys, LAYOUT, 2, sealed, subject=SUBJECT)
    assert largest_difference(opened.tensors, MODEL.state_dict()) < 1e-6


def test_in_version_1_a_site_that_was_told_another_total():
    assert_rejected(
        add([*map(of_version_1, "ab"), of_version_1("c", total=11)]), "different totals"
    )


@pytest.mark.parametrize("total", [29, 301])
def test_in_version_1_a_false_total(total):
    assert_rejected(
        add([of_version_1(site, total=total) for site in "abc"]), "do not fit the total"
    )


def test_a_sum_of_two_attempts():
    first, second = (seal_together(map(part, "abc")) for _ in range(2))
    assert_rejected(add([*first[:2], second[2]]), "different groups")


def test_a_sum_of_part_of_a_group():
    assert_rejected(add(seal_together(map(part, "abc"))[:2]), "its whole group")


def test_sites_that_were_given_different_groups():
    attempts = [part(site).attempt() for site in "abc"]
    tickets = [attempt.ticket.content for attempt in attempts]
    given = (tickets[:2], tickets, tickets)
    sealed = [a.seal(a.ticket.enter(own)) for a, own in zip(attempts, given, strict=True)]
    assert_rejected(add(sealed), "different groups")


def ticket(site, **changes):
    return part(site, **changes).attempt().ticket.content


ROUND_2 = SUBJECT.model_copy(update={"round": 2})
GROUPS = {
    "under another key": (lambda own: [own, ticket("b", key=STRANGER)], "forged"),
    "empty": (lambda own: [own, b""], "forged"),
    "of an earlier round": (lambda own: [own, ticket("b", subject=ROUND_2)], "another round"),
    "of another parent": (lambda own: [own, ticket("b", parent="other")], "forged"),
    "of another model": (lambda own: [own, ticket("b", layout=Layout.of(MODEL, 16))], "forged"),
    "its own, replayed": (lambda own: [ticket("a"), ticket("b")], "own ticket is not in it"),
    "its own, doubled": (lambda own: [own, own, ticket("b")], "two tickets"),
    "another's, doubled": (lambda own: [own, ticket("b"), ticket("b")], "two tickets"),
    "without it": (lambda own: [ticket("b"), ticket("c")], "own ticket is not in it"),
    "alone": (lambda own: [own], "1 where 2"),
    "under a minimum": (lambda own: [own, ticket("b", min_sites=3)], "2 where 3"),
}


@pytest.mark.parametrize("name", GROUPS)
def test_a_false_group(name):
    own, (tickets, reason) = part("a").attempt().ticket, GROUPS[name]
    with pytest.raises(GroupError, match=reason):
        own.enter(tickets(own.content))


def test_every_changed_byte_of_a_ticket():
    other = ticket("b")
    for index in range(len(other)):
        own = part("a").attempt().ticket
        with pytest.raises(GroupError, match="forged"):
            own.enter([own.content, other[:index] + bytes([other[index] ^ 1]) + other[index + 1 :]])


def test_a_ticket_serves_one_group():
    own = part("a").attempt().ticket
    own.enter([own.content, ticket("b")])
    with pytest.raises(GroupError, match="served a group already"):
        own.enter([own.content, ticket("c")])
