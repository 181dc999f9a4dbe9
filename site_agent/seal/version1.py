"""Opening stored aggregates of version 1, which have cover words and no pairwise masks."""

import numpy as np
from torch import nn

from fedmore.errors import SealError
from fedmore.more.key import Keystream
from fedmore.more.ring import RingCipher
from fedmore.protocol.sealed import Sealed
from site_agent.seal.checks import CheckValues
from site_agent.seal.keyring import KeyRing
from site_agent.seal.layout import WIDE, Coding, Layout, Slot
from site_agent.seal.receipt import Subject, authenticate_all, check_together
from site_agent.seal.sealer import BLOCK, Opened

_MOST_DILUTION = 10


def layout_of(model: nn.Module, weight_bound: float) -> Layout:
    """Every tensor under each of its names, with one bound for all parameters."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    narrow = Coding.narrow(weight_bound)
    return Layout(
        tuple(
            Slot(name, tuple(value.shape), value.dtype, narrow if name in parameters else WIDE)
            for name, value in model.state_dict().items()
        )
    )


def open_sum(
    keys: KeyRing, layout: Layout, order: int, unverified: Sealed, *, subject: Subject
) -> Opened:
    key, receipts = authenticate_all(keys, unverified.receipts, version=1)
    check_together(receipts, subject, layout.digest)
    parts = [receipt.contribution for receipt in receipts]
    if len({part.total for part in parts}) != 1:
        raise SealError("its sites were told different totals")
    samples, total = sum(part.samples for part in parts), parts[0].total
    if not samples <= total <= _MOST_DILUTION * samples:
        raise SealError(f"its {samples} samples do not fit the total of {total}")
    if len(unverified.words) != layout.word_count * order:
        raise SealError("it has the wrong length")

    context = subject.job, subject.round, subject.kind
    ring, checks = RingCipher(key, order), CheckValues(key, *context)
    masks = [
        Keystream(key.derive("seal/mask", *context, r.contribution.site, r.nonce)) for r in receipts
    ]
    rows, message = unverified.words.reshape(-1, order), np.empty(layout.word_count, np.int32)
    for start in range(0, len(rows), BLOCK):
        block = rows[start : start + BLOCK].copy()
        for mask in masks:
            block -= mask.take(block.size, "<u4").reshape(block.shape)
        ring.decrypt(block.T)
        checks.add(block.view(np.int32))
        message[start : start + BLOCK] = block.view(np.int32)[:, 0]
    checks.require_stated(receipts)
    return Opened(layout.decode(message, samples / total), receipts, scales=b"")
