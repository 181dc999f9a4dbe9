"""A site opens nothing but a true mean of genuine updates."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fedmore.errors import SealError
from fedmore.more.key import SharedKey
from site_agent.seal.layout import Layout
from site_agent.seal.receipt import Kind
from site_agent.seal.sealer import Sealer
from tests.support.plain import largest_difference
from tests.support.sealing import SUBJECT, add, contribution

MODEL = nn.Linear(9, 1)
LAYOUT = Layout.of(MODEL, 8)
SEALER = Sealer(SharedKey(bytes(32)), LAYOUT, order=2)
STRANGER = Sealer(SharedKey(bytes([1] * 32)), LAYOUT, order=2)


def update(site, sealer=SEALER, subject=SUBJECT, samples=10, total=30, **changes):
    part = contribution(site, samples, total, **changes)
    return sealer.seal(MODEL.state_dict(), subject=subject, contribution=part)


A, B, C = map(update, "abc")
GENUINE = add([A, B, C])


def assert_rejected(sealed, reason, sealer=SEALER):
    with pytest.raises(SealError, match=reason):
        sealer.open(sealed, subject=SUBJECT)


def test_the_untouched_sum_opens():
    assert largest_difference(SEALER.open(GENUINE, subject=SUBJECT), MODEL.state_dict()) < 1e-6


def test_every_flipped_bit():
    for index, bit in np.ndindex(len(GENUINE.words), 32):
        words = GENUINE.words.copy()
        words[index] ^= 1 << bit
        assert_rejected(replace(GENUINE, words=words), "not the sum")


@given(st.sets(st.integers(0, 19), min_size=1))
def test_top_bit_changes_in_any_set_of_words(indices):
    # These would cancel in a check value taken modulo 2^32.
    words = GENUINE.words.copy()
    words[list(indices)] ^= 2**31
    assert_rejected(replace(GENUINE, words=words), "not the sum")


@pytest.mark.parametrize("factor", [0, 2, 3, 2**32 - 1])
def test_a_scaled_sum(factor):
    assert_rejected(replace(GENUINE, words=GENUINE.words * np.uint32(factor)), "not the sum")


def test_a_shortened_sum():
    assert_rejected(replace(GENUINE, words=GENUINE.words[:-2]), "wrong length")


def test_a_dropped_receipt():
    assert_rejected(replace(GENUINE, receipts=GENUINE.receipts[:2]), "not the sum")


def test_a_dropped_update_whose_receipt_stays():
    assert_rejected(replace(GENUINE, words=add([A, B]).words), "not the sum")


@pytest.mark.parametrize("again", [A, update("a")], ids=["the same", "sealed afresh"])
def test_a_doubled_site(again):
    assert_rejected(add([A, B, again]), "counted twice")


def test_every_changed_byte_of_a_receipt():
    first, *others = GENUINE.receipts
    for index in range(len(first)):
        forged = first[:index] + bytes([first[index] ^ 1]) + first[index + 1 :]
        assert_rejected(replace(GENUINE, receipts=(forged, *others)), "forged")


@pytest.mark.parametrize("receipt", [b"", b"\x01", update("c", STRANGER).receipts[0]], ids=len)
def test_a_forged_receipt(receipt):
    assert_rejected(replace(GENUINE, receipts=(*A.receipts, *B.receipts, receipt)), "forged")


@pytest.mark.parametrize(
    ("field", "value"),
    [("round", 2), ("job", "other"), ("settings_digest", "other"), ("kind", Kind.INITIAL)],
)
def test_updates_for_something_else(field, value):
    other, reason = SUBJECT.model_copy(update={field: value}), field.replace("_", " ")
    assert_rejected(add([A, B, update("c", subject=other)]), f"another {reason}")
    assert_rejected(add([update(site, subject=other) for site in "abc"]), f"another {reason}")


def test_an_update_from_another_parent():
    assert_rejected(add([A, B, update("c", parent="other")]), "different parents")


def test_an_update_of_another_model():
    other = Sealer(SharedKey(bytes(32)), Layout.of(MODEL, 16), order=2)
    assert_rejected(add([A, B, update("c", other)]), "another model")


def test_a_site_that_was_told_another_total():
    assert_rejected(add([A, B, update("c", total=11)]), "different totals")


@pytest.mark.parametrize("total", [29, 301])
def test_a_false_total(total):
    assert_rejected(add([update(site, total=total) for site in "abc"]), "do not fit the total")


def test_fewer_sites_than_one_of_them_demands():
    assert_rejected(add([A, update("b", min_sites=3)]), "2 where 3")


def test_an_update_never_opens_alone():
    assert_rejected(update("a", min_sites=1, total=10), "too few sites")


def test_one_site_s_statistics_never_open_alone():
    subject = SUBJECT.model_copy(update={"kind": Kind.STATISTICS})
    with pytest.raises(SealError, match="too few sites"):
        SEALER.open(update("a", subject=subject, min_sites=1, total=10), subject=subject)


def test_the_wrong_key():
    assert_rejected(GENUINE, "another key", STRANGER)
