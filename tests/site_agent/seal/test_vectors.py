"""Committed vectors. If these change, releases no longer understand each other."""

import hashlib
import json
import struct
from pathlib import Path

import pytest
import torch
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from torch import nn

from fedmore.more.key import SharedKey
from fedmore.more.matrices import real_pair, ring_pair
from fedmore.protocol.sealed import Sealed
from site_agent.seal.layout import Layout
from site_agent.seal.sealer import Attempt, Randomness
from tests.support.sealing import add, draft, open_sum, seal_in_version_1

VECTORS = json.loads(Path(__file__).with_name("vectors.json").read_text())
KEY = SharedKey(bytes.fromhex(VECTORS["key"]))
FIXED = [bytes.fromhex(VECTORS[name]) for name in ("nonce", "cover_key", "receipt_iv")]
LAYOUT = Layout.of(nn.Linear(3, 1, bias=False), 8.0)
SECOND = json.loads(Path(__file__).with_name("vectors_2.json").read_text())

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
def test_the_tests_own_sealer_gives_the_vectors_of_version_1(order, vector):
    assert KEY.fingerprint == VECTORS["fingerprint"]
    for pair, name in ((real_pair, "real_matrix"), (ring_pair, "ring_matrix")):
        assert [entry for row in pair(KEY, order)[0] for entry in row] == vector[name]
    weights = {"weight": torch.tensor([VECTORS["weights"]])}
    sealed = seal_in_version_1(KEY, LAYOUT, weights, "north", 1, 4, order, fixed=FIXED)
    assert b"".join(sealed.chunks()).hex() == vector["sealed"]


@each_order
def test_the_vectors_of_version_1_follow_the_construction_in_plain_integers(order, vector):
    covers = iter(stream(FIXED[1], "i", 3 * (order - 1)))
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


def second_version(order):
    attempts = [
        Attempt(
            draft(
                KEY, LAYOUT, {"weight": torch.tensor([own["weights"]])}, site, own["samples"], order
            ),
            Randomness(**{name: bytes.fromhex(value) for name, value in own["randomness"].items()}),
        )
        for site, own in SECOND["sites"].items()
    ]
    tickets = [attempt.ticket.content for attempt in attempts]
    return tickets, [attempt.seal(attempt.ticket.enter(tickets)) for attempt in attempts]


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_the_code_gives_the_vectors_of_version_2(order):
    tickets, sealed = second_version(order)
    assert [ticket.hex() for ticket in tickets] == SECOND["tickets"]
    assert [b"".join(each.chunks()).hex() for each in sealed] == SECOND["sealed"][str(order)]
    assert open_sum(KEY, LAYOUT, add(sealed), order)["weight"].tolist() == [[2, -2, 0.75]]


@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize(("place", "sign"), [(0, 1), (1, -1)])
def test_the_vectors_of_version_2_follow_the_construction_in_plain_integers(order, place, sign):
    site, own = list(SECOND["sites"].items())[place]
    subject = {"kind": "update", "job": "job", "settings_digest": "digest", "round": 3}
    parts = [json.dumps([subject, LAYOUT.digest, "parent"]).encode()]
    parts += sorted(map(bytes.fromhex, SECOND["tickets"]))
    group = hashlib.sha256(b"".join(struct.pack(">I", len(p)) + p for p in parts)).hexdigest()
    first, second = (
        X25519PrivateKey.from_private_bytes(bytes.fromhex(each["randomness"]["private_key"]))
        for each in SECOND["sites"].values()
    )
    pair = SharedKey(first.exchange(second.public_key()))

    signed = [round(weight * own["samples"] / 4 * 2**27) for weight in own["weights"]]
    signed += [0] * (-3 % order)
    size, matrix = len(signed), VECTORS["orders"][str(order)]["ring_matrix"]
    width = size // order
    bare = [
        dot(matrix[i // width * order :][:order], signed[i % width :: width]) for i in range(size)
    ]
    mask = stream(KEY.derive("seal/group/mask", group, site, own["randomness"]["nonce"]), "I", size)
    pairwise = stream(pair.derive("seal/pair/words", group), "I", size)
    words = [(w + m + sign * p) % 2**32 for w, m, p in zip(bare, mask, pairwise, strict=True)]
    checks = [
        (dot(signed, stream(KEY.derive("seal/check", group, i), "Q", size)) + sign * hidden) % 2**64
        for i, hidden in enumerate(stream(pair.derive("seal/pair/checks", group), "Q", 2))
    ]

    sealed = Sealed.from_bytes(bytes.fromhex(SECOND["sealed"][str(order)][place]))
    assert sealed.words.tolist() == words
    (receipt,) = sealed.receipts
    assert receipt[:9].hex() == "02" + VECTORS["fingerprint"]
    body = AESGCM(KEY.derive("seal/receipt")).decrypt(receipt[9:21], receipt[21:], receipt[:9])
    assert [int(check, 16) for check in json.loads(body)["checks"]] == checks
