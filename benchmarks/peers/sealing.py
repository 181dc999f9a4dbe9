"""Our side of an aggregation: sites seal in a group, the coordinator adds, and one site opens."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fedmore.more.key import SharedKey
from fedmore.protocol.sealed import Sealed, add_words
from site_agent.seal.keyring import KeyRing
from site_agent.seal.layout import Layout
from site_agent.seal.receipt import Contribution, Kind, Subject
from site_agent.seal.sealer import Attempt, Draft, open_sum

SAMPLES = (200, 300, 500)
ORDER = 2
SUBJECT = Subject(kind=Kind.UPDATE, job="bench", settings_digest="", round=1)

Vector = NDArray[np.float32]


def layout_for(update: Vector) -> Layout:
    return Layout.of(nn.Linear(len(update), 1, bias=False, device="meta"), 8)


def attempts_of(key: SharedKey, updates: Sequence[Vector], samples: Sequence[int]) -> list[Attempt]:
    """All that each site does up to its ticket. The first update stands in for the parent."""
    layout, attempts = layout_for(updates[0]), []
    for site, (update, count) in enumerate(zip(updates, samples, strict=True)):
        weights, parent = ({"weight": torch.from_numpy(each)} for each in (update, updates[0]))
        part = Contribution(site=f"site-{site}", samples=count, min_sites=3)
        scales = layout.scales(weights, parent, b"\1")
        draft = Draft(
            key, layout, ORDER, weights, subject=SUBJECT, contribution=part, scales=scales
        )
        attempts.append(draft.attempt())
    return attempts


def by_seal(updates: list[Vector]) -> tuple[Vector, int]:
    key, receipts = SharedKey.generate(), list[bytes]()
    with tempfile.TemporaryDirectory() as folder:
        uploads = [Path(folder, str(site)) for site in range(len(updates))]
        attempts = attempts_of(key, updates, SAMPLES)
        for upload, attempt in zip(uploads, attempts, strict=True):
            sealed = attempt.seal(attempt.ticket.enter([a.ticket.content for a in attempts]))
            upload.write_bytes(sealed.words.data)
            receipts += sealed.receipts
        with Path(folder, "sum").open("wb") as file:
            add_words(uploads, receipts, file)
        total = Sealed.from_bytes(Path(folder, "sum").read_bytes())
        opened = open_sum(KeyRing(key), layout_for(updates[0]), ORDER, total, subject=SUBJECT)
    return opened.tensors["weight"].numpy().ravel(), sealed.header.file_size
