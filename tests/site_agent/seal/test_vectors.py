"""Committed vectors. If these change, releases no longer understand each other."""

import json
import struct
from pathlib import Path

import pytest
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from torch import nn

from fedmore.more.key import SharedKey
from fedmore.more.matrices import real_pair, ring_pair
from fedmore.protocol.sealed import Sealed
from site_agent.seal.layout import Layout
from site_agent.seal.sealer import Randomness, Sealer
from tests.support.sealing import SUBJECT, contribution

VECTORS = json.loads(Path(__file__).with_name("vectors.json").read_text())
KEY = SharedKey(bytes.fromhex(VECTORS["key"]))
RANDOMNESS = Randomness(*(bytes.fromhex(VECTORS[n]) for n in ("nonce", "cover_key", "receipt_iv")))

each_order = pytest.mark.parametrize(
    ("order", "vector"), [(int(n), v) for n, v in VECTORS["orders"].items()], ids=VECTORS["orders"]
)


def stream(key, kind, count):
    layout = struct.Struct(f"<{count}{kind}")
    aes = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    return layout.unpack(aes.update(bytes(layout.size)))


def dot(first, second):
    return sum(a * b for a, b in zip(first, second, strict=True))


@each_order
def test_the_code_gives_the_vectors(order, vector):
    assert KEY.fingerprint == VECTORS["fingerprint"]
    for pair, name in ((real_pair, "real_matrix"), (ring_pair, "ring_matrix")):
        assert [entry for row in pair(KEY, order)[0] for entry in row] == vector[name]
    sealer = Sealer(KEY, Layout.of(nn.Linear(3, 1, bias=False), 8.0), order)
    weights = {"weight": torch.tensor([VECTORS["weights"]])}
    sealed = sealer._seal(weights, SUBJECT, contribution("north", 1, 4), RANDOMNESS)
    assert b"".join(sealed.chunks()).hex() == vector["sealed"]


@each_order
def test_the_vectors_follow_the_construction_in_plain_integers(order, vector):
    covers = iter(stream(RANDOMNESS.cover_key, "i", 3 * (order - 1)))
    lanes = [
        [round(weight / 4 * 2**27), *(next(covers) * 2**28 >> 31 for _ in range(order - 1))]
        for weight in VECTORS["weights"]
    ]
    matrix = [vector["ring_matrix"][row * order :][:order] for row in range(order)]
    bare = [dot(row, value) for value in lanes for row in matrix]
    mask_key = KEY.derive("seal/mask", "job", 3, "update", "north", VECTORS["nonce"])
    words = [(w + m) % 2**32 for w, m in zip(bare, stream(mask_key, "I", len(bare)), strict=True)]
    signed = [word for value in lanes for word in value]
    checks = [
        dot(signed, stream(KEY.derive("seal/check", "job", 3, "update", i), "Q", len(signed)))
        % 2**64
        for i in range(2)
    ]

    sealed = Sealed.from_bytes(bytes.fromhex(vector["sealed"]))
    assert sealed.words.tolist() == words
    (receipt,) = sealed.receipts
    body = AESGCM(KEY.derive("seal/receipt")).decrypt(receipt[1:13], receipt[13:], receipt[:1])
    assert [int(check, 16) for check in json.loads(body)["checks"]] == checks
