"""A coordinator that has recorded everything, and has the shared key and some sites' secrets."""

import json
import pickle
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fedmore.more.key import Keystream, SharedKey
from fedmore.more.ring import RingCipher
from fedmore.protocol.groups import Application
from fedmore.protocol.rpc import federation_pb2 as pb
from site_agent.seal.checks import CheckValues
from site_agent.seal.layout import Layout
from site_agent.seal.receipt import Kind, Receipt
from site_agent.seal.sealer import BLOCK
from site_agent.seal.tickets import binding
from site_agent.settings import DataSource
from tasks.registry import load_task
from tests.support.commands import eventually
from tests.support.deployment import Deployment
from tests.support.recording_coordinator import requests_in
from tests.support.sealing import seal_in_version_1

LAYOUT = Layout.of(load_task({"task": "angiography"}).build_model(), 8)
SITES = ("east", "north", "south", "west")
"""East is late. North helps the coordinator."""


@pytest.fixture(scope="module")
def stolen(tmp_path_factory, angiograms):
    deployment = Deployment(folder := tmp_path_factory.mktemp("stolen"))
    deployment.coordinator_program = "tests.support.recording_coordinator:main"
    with deployment:
        for index, site in enumerate(SITES, 1):
            source = DataSource(path=angiograms, part=(index, len(SITES)))
            deployment.enrol(site, min_samples=2).add_data("angiography", source)
            (folder / site / "secrets").mkdir()
        deployment.start_sites()
        deployment.set_fault("north", "hold round 0")
        job = deployment.submit(rounds=1, evaluate_every=0, deadline_seconds=20)
        eventually((folder / "north" / "held").exists, "the initial model")
        deployment.set_fault("east", "hold upload")
        deployment.set_fault("north", "")
        eventually(lambda: deployment.audit("coordinator", "committed", round=1), "round 1")
        deployment.set_fault("east", "")
        assert deployment.finish(job).rounds[0].sites == ["north", "south", "west"]
        eventually(lambda: deployment.log("east", "refused", job=job), "east's late words")

    pieces, applications = defaultdict(dict), defaultdict(list)
    for name, caller, messages in requests_in(deployment.home.folder):
        if name == "Upload":
            first, *parts = map(pb.UploadPart.FromString, messages)
            if first.size > 2 * 10**6 and not first.receipt:
                pieces[caller, first.name][first.offset] = b"".join(part.data for part in parts)
        elif name == "Apply":
            document = pb.Document.FromString(*messages)
            applications[caller].append(Application.model_validate_json(document.json))
    told = {
        site: [pickle.loads(path.read_bytes()) for path in (folder / site / "secrets").iterdir()]
        for site in SITES
    }
    words = defaultdict(list)
    for (site, name), own in pieces.items():
        words[site].append((name, np.frombuffer(b"".join(map(own.get, sorted(own))), np.uint32)))
    return SimpleNamespace(key=deployment.key, words=words, applications=applications, told=told)


def released(stolen, site):
    """The tickets of updates with which a receipt came, and those receipts."""
    each = {a.ticket: a.receipt for a in stolen.applications[site] if a.receipt}
    opened = {ticket: Receipt.authenticate(stolen.key, r, 2) for ticket, r in each.items()}
    return {ticket: r for ticket, r in opened.items() if r.subject.kind == Kind.UPDATE}


def update_of(stolen, site):
    return next(tensors for *_, kind, tensors in stolen.told[site] if kind == Kind.UPDATE)


def true_words(stolen, site, share):
    LAYOUT.encode(update_of(stolen, site), share, True, words := np.empty(LAYOUT.word_count, "i4"))
    return words


def unmasked(stolen, site):
    """Its words and check values in the last group, less all that the key and north can explain."""
    ((ticket, receipt),) = released(stolen, site).items()
    ((norths, _),) = released(stolen, "north").items()
    private = next(r.private_key for content, r, *_ in stolen.told["north"] if content == norths)
    bound_to = binding(receipt.subject, LAYOUT.digest, receipt.contribution.parent)
    member = AESGCM(stolen.key.derive("seal/ticket")).decrypt(ticket[:12], ticket[12:], bound_to)
    public = X25519PublicKey.from_public_bytes(bytes.fromhex(json.loads(member)["public_key"]))
    pair = SharedKey(X25519PrivateKey.from_private_bytes(private).exchange(public))
    late = stolen.words["east"][0][0].removesuffix("east")
    (words,) = (words for name, words in stolen.words[site] if not name.startswith(late))
    own = stolen.key.derive("seal/group/mask", receipt.group, site, receipt.nonce)
    words = words - Keystream(own).take(len(words), "<u4")
    words += Keystream(pair.derive("seal/pair/words", receipt.group)).take(len(words), "<u4")
    hidden = Keystream(pair.derive("seal/pair/checks", receipt.group)).take(2, "<u8")
    checks = np.array([int(check, 16) for check in receipt.checks], np.uint64) + hidden
    return words, checks, receipt


def decrypted(key, words):
    words = words[: len(words) // BLOCK * BLOCK].copy()
    for block in words.reshape(-1, 2, BLOCK // 2):
        RingCipher(key, 2).decrypt(block)
    return words.view(np.int32)


def shows_nothing_of(found, truth):
    """An update's words are small, and a mask spreads them evenly."""
    correlation = np.corrcoef(found, truth[: len(found)])[0, 1]
    return abs(correlation) < 6 / len(found) ** 0.5 and np.std(found) > 0.99 * 2**32 / 12**0.5


def check_values(key, receipt, words):
    (checks := CheckValues(key, receipt.group)).add(words)
    return np.array([int(check, 16) for check in checks.in_hex()], np.uint64)


def test_it_gets_the_sum_of_two_sites_and_neither_update(stolen):
    found, truths = [unmasked(stolen, site) for site in ("south", "west")], []
    for words, checks, receipt in found:
        part = receipt.contribution
        truths.append(true_words(stolen, part.site, part.samples / part.total))
        assert shows_nothing_of(decrypted(stolen.key, words), truths[-1])
        # Nor can it test a guess of the update.
        assert (checks != check_values(stolen.key, receipt, truths[-1])).all()
    (south, first, receipt), (west, second, _) = found
    total = decrypted(stolen.key, south + west)
    assert np.array_equal(total, sum(truths)[: len(total)])
    assert np.array_equal(first + second, check_values(stolen.key, receipt, sum(truths)))


def test_words_that_come_after_the_group_has_gone_on_never_open(stolen):
    ((name, late),) = stolen.words["east"]
    assert not released(stolen, "east")
    assert all(len(released(stolen, site)) == 1 for site in SITES[1:])
    # In the sum of the broken group, the pairwise masks cancel. The nonces never came.
    group = name.removesuffix("east")
    parts = [w[: len(late)] for s in SITES for n, w in stolen.words[s] if n.startswith(group)]
    assert len(parts) == len(SITES)
    for words in (late, np.sum(parts, axis=0, dtype=np.uint32)):
        assert shows_nothing_of(decrypted(stolen.key, words), true_words(stolen, "east", 1 / 4))


def test_under_version_1_the_key_alone_reads_the_update(stolen):
    sealed = seal_in_version_1(stolen.key, LAYOUT, update_of(stolen, "south"), "south")
    receipt = Receipt.authenticate(stolen.key, *sealed.receipts, 1)
    own = stolen.key.derive("seal/mask", "job", 3, "update", "south", receipt.nonce)
    words = (sealed.words - Keystream(own).take(len(sealed.words), "<u4")).reshape(-1, 2)
    RingCipher(stolen.key, 2).decrypt(words.T)
    found, truth = words.view(np.int32)[:, 0], true_words(stolen, "south", 1 / 3)
    assert np.array_equal(found, truth)
    assert not shows_nothing_of(found, truth)
