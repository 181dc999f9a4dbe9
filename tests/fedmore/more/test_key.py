import hmac

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedmore.more.key import Keystream, Mask, SharedKey
from fedmore.more.matrices import real_pair, ring_pair
from fedmore.more.ring import RingCipher

keys = st.binary(min_size=32, max_size=32).map(SharedKey)
orders = st.integers(1, 4)


def test_derivation_is_hkdf_sha256_of_length_prefixed_parts(key):
    info = b"\0\0\0\x10fedmore/v1/label" + b"\0\0\0\x03job" + b"\0\0\0\x017"
    extracted = hmac.digest(bytes(32), key.secret, "sha256")
    assert key.derive("label", "job", 7) == hmac.digest(extracted, info + b"\x01", "sha256")


def test_contexts_that_join_to_the_same_text_give_different_keys(key):
    assert key.derive("label", "ab", "c") != key.derive("label", "a", "bc")


def test_a_key_of_the_wrong_length_is_refused():
    with pytest.raises(ValueError, match="32 bytes"):
        SharedKey(bytes(31))


def test_the_keystream_is_aes_256_of_a_counter_from_zero():
    # AES-256 of the zero block under the zero key.
    assert Keystream(bytes(32)).take(16, "u1").tobytes().hex() == "dc95c078a2408989ad48a21492842087"


@given(st.lists(st.integers(0, 40), min_size=1, max_size=8))
def test_the_keystream_does_not_depend_on_chunking(sizes):
    stream = Keystream(bytes(32))
    pieces = np.concatenate([stream.take(size, "<u4") for size in sizes])
    assert np.array_equal(pieces, Keystream(bytes(32)).take(sum(sizes), "<u4"))


@given(keys, orders)
def test_the_real_matrix_is_well_conditioned_and_its_inverse_exact(key, order):
    matrix, inverse = real_pair(key, order)
    assert np.linalg.cond(np.array(matrix, float)) <= 2 * order
    assert (np.array(matrix, object) @ np.array(inverse, object) == np.eye(order)).all()


@given(keys, orders)
def test_the_ring_matrix_is_invertible_modulo_2_32(key, order):
    matrix, inverse = (np.array(part, object) for part in ring_pair(key, order))
    assert (matrix @ inverse % 2**32 == np.eye(order)).all()


@given(keys, orders, st.integers(0, 2**32))
def test_ring_ciphertexts_add_exactly(key, order, seed):
    first, second = np.random.default_rng(seed).integers(
        2**32, size=(2, order, 50), dtype=np.uint32
    )
    ring, expected = RingCipher(key, order), first + second
    ring.encrypt(first)
    ring.encrypt(second)
    total = first + second
    assert not np.array_equal(total, expected)
    ring.decrypt(total)
    assert np.array_equal(total, expected)


@pytest.mark.parametrize("sizes", [[100_000], [1, 30, 1, 1, 500], [0, 32, 17]])
def test_a_mask_is_the_keystream_in_whatever_sizes_it_is_taken(sizes):
    mask, expected = Mask(bytes(range(32))), Keystream(bytes(range(32))).take(sum(sizes), "u1")
    assert b"".join(mask.take(size, "u1").tobytes() for size in sizes) == expected.tobytes()
