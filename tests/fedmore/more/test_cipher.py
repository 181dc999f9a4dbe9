import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedmore.more.cipher import Cipher
from fedmore.more.ciphertext import BLOCK, Ciphertext
from fedmore.more.key import SharedKey
from tests.support.plain import bits, on_grid

keys = st.binary(min_size=32, max_size=32).map(SharedKey)


@given(keys, st.integers(1, 4), st.lists(st.floats(-1000, 1000, width=32), max_size=20))
def test_values_on_the_grid_come_back_bit_for_bit(key, order, numbers):
    values, cipher = on_grid(torch.tensor([0.0, 1.0, *numbers])), Cipher(key, order)
    assert bits({"x": cipher.decrypt(cipher.encrypt(values))}) == bits({"x": values})


@pytest.mark.parametrize("size", [0, 1, BLOCK - 1, BLOCK, BLOCK + 1])
def test_sizes_around_a_block(key, size):
    values, cipher = torch.arange(size) / 8, Cipher(key, 2)
    assert torch.equal(cipher.decrypt(cipher.encrypt(values)), values)


@pytest.mark.parametrize(
    "values", [torch.tensor(10**9), torch.tensor([[-3, 0], [5, 7]]).T, torch.tensor([1e9, -2.5e12])]
)
def test_counters_and_large_statistics_keep_their_type_and_value(key, values):
    cipher = Cipher(key, 3)
    decrypted = cipher.decrypt(cipher.encrypt(values))
    assert decrypted.dtype == values.dtype
    assert torch.equal(decrypted, values)


@pytest.mark.parametrize("order", [2, 3, 4])
def test_matrix_algebra_acts_on_the_messages(key, order):
    cipher = Cipher(key, order)
    three, five = (cipher.encrypt(torch.tensor(x)).matrices for x in (3.0, 5.0))
    assert cipher.decrypt(Ciphertext(three @ five + three, torch.float32)) == 18


def test_covers_are_fresh_each_time(key):
    cipher, values = Cipher(key, 2), torch.zeros(100)
    assert not torch.allclose(cipher.encrypt(values).matrices, cipher.encrypt(values).matrices)


@pytest.mark.parametrize("order", [0, 5])
def test_other_orders_are_refused(key, order):
    with pytest.raises(ValueError, match="from 1 to 4"):
        Cipher(key, order)
