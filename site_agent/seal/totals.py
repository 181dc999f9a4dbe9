"""Evaluation totals under the seal. They add up unweighted."""

import torch

from fedmore.more.key import SharedKey
from fedmore.protocol.sealed import Sealed
from fedmore.totals import Totals
from fedmore.totals.base import Form
from site_agent.seal.layout import Layout
from site_agent.seal.receipt import Contribution, Receipt, Subject
from site_agent.seal.sealer import Sealer


def seal_totals(key: SharedKey, totals: Totals, subject: Subject, part: Contribution) -> bytes:
    sealer, slots = _sealer(key, totals.form)
    tensors = {slots[name]: torch.tensor(array) for name, array in totals.arrays().items()}
    return b"".join(sealer.seal(tensors, subject=subject, contribution=part).chunks())


def open_totals(
    key: SharedKey, form: Form, content: bytes, subject: Subject
) -> tuple[Totals, list[Contribution]]:
    sealer, slots = _sealer(key, form)
    unverified = Sealed.from_bytes(content)
    tensors = sealer.open(unverified, subject=subject)
    arrays = {name: tensors[slot].numpy() for name, slot in slots.items()}
    parts = [Receipt.authenticate(key, receipt).contribution for receipt in unverified.receipts]
    return Totals.kinds[form.kind](**dict(form.labels), **arrays), parts


def _sealer(key: SharedKey, form: Form) -> tuple[Sealer, dict[str, str]]:
    # In the slots' names, the whole form is in the layout's digest, and so in every receipt.
    slots = {name: f"{name} of {form.kind} {form.labels}" for name, *_ in form.arrays}
    layout = Layout.of_totals((slots[name], shape, whole) for name, shape, whole in form.arrays)
    return Sealer(key, layout, order=1), slots
