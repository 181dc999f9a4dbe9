"""Sealing and adding outside a federation, in both versions."""

import json
import secrets

import numpy as np
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fedmore.more.key import Keystream
from fedmore.more.matrices import ring_pair
from fedmore.protocol.sealed import Sealed
from site_agent.seal import sealer, version1
from site_agent.seal.keyring import KeyRing
from site_agent.seal.receipt import Contribution, Kind, Subject
from site_agent.seal.sealer import Draft

SUBJECT = Subject(kind=Kind.UPDATE, job="job", settings_digest="digest", round=3)


def draft(key, layout, tensors, site, samples=10, order=2, subject=SUBJECT, scales=None, **changes):
    part = Contribution(
        site=site, samples=samples, **{"min_sites": 2, "parent": "parent", **changes}
    )
    return Draft(key, layout, order, tensors, subject=subject, contribution=part, scales=scales)


def seal_together(drafts):
    attempts = [each.attempt() for each in drafts]
    tickets = [attempt.ticket.content for attempt in attempts]
    return [attempt.seal(attempt.ticket.enter(tickets)) for attempt in attempts]


def add(updates):
    receipts = tuple(receipt for update in updates for receipt in update.receipts)
    words = np.sum([update.words for update in updates], axis=0, dtype=np.uint32)
    return Sealed(receipts, words, updates[0].version)


def open_sum(key, layout, sealed, order=2, subject=SUBJECT):
    opener = sealer.open_sum if sealed.version == 2 else version1.open_sum
    return opener(KeyRing(key), layout, order, sealed, subject=subject).tensors


def seal_in_version_1(
    key,
    layout,
    tensors,
    site,
    samples=10,
    total=30,
    order=2,
    subject=SUBJECT,
    fixed=None,
    **changes,
):
    """As the first release did. The committed vectors hold it to that."""
    nonce, cover_key, iv = fixed or map(secrets.token_bytes, (16, 32, 12))
    lanes = np.empty((layout.word_count, order), np.int32)
    layout.encode(tensors, samples / total, True, message := np.empty(len(lanes), np.int32))
    covers = Keystream(cover_key).take(lanes[:, 1:].size, "<i4").astype(np.int64)
    lanes[:, 0] = message
    lanes[:, 1:] = (covers * (2**30 * samples // total) >> 31).reshape(lanes[:, 1:].shape)
    context = subject.job, subject.round, subject.kind

    def stream(label, *more, kind):
        return Keystream(key.derive(label, *context, *more)).take(lanes.size, kind)

    checks = [int(lanes.ravel() @ stream("seal/check", i, kind="<i8")) % 2**64 for i in range(2)]
    bare = lanes.view(np.uint32) @ np.array(ring_pair(key, order)[0], np.uint32).T
    part = {"site": site, "samples": samples, "total": total, "min_sites": 2, "parent": "parent"}
    receipt = {
        "subject": subject.model_dump(),
        "contribution": part | changes,
        "layout_digest": layout.digest,
        "nonce": nonce.hex(),
        "checks": [f"{check:016x}" for check in checks],
    }
    body = json.dumps(receipt, separators=(",", ":")) + " " * (32 - len(f"{samples}{total}"))
    encrypted = AESGCM(key.derive("seal/receipt")).encrypt(iv, body.encode(), b"\1")
    words = bare.ravel() + stream("seal/mask", site, nonce.hex(), kind="<u4")
    return Sealed((b"\1" + iv + encrypted,), words, version=1)
