"""Evaluation totals under the seal. They add up unweighted."""

import torch

from fedmore.more.key import SharedKey
from fedmore.protocol.sealed import Sealed
from fedmore.totals import Totals
from fedmore.totals.base import Form
from site_agent.seal.keyring import KeyRing
from site_agent.seal.layout import Layout
from site_agent.seal.receipt import Contribution, Subject
from site_agent.seal.sealer import Draft, open_sum

_ORDER = 1


def draft_totals(key: SharedKey, totals: Totals, subject: Subject, part: Contribution) -> Draft:
    layout, slots = _layout(totals.form)
    tensors = {slots[name]: torch.tensor(array) for name, array in totals.arrays().items()}
    return Draft(key, layout, _ORDER, tensors, subject=subject, contribution=part)


def open_totals(
    key: SharedKey, form: Form, content: bytes, subject: Subject
) -> tuple[Totals, list[Contribution]]:
    """They are never stored, so no earlier key opens them."""
    layout, slots = _layout(form)
    opened = open_sum(KeyRing(key), layout, _ORDER, Sealed.from_bytes(content), subject=subject)
    arrays = {name: opened.tensors[slot].numpy() for name, slot in slots.items()}
    parts = [receipt.contribution for receipt in opened.receipts]
    return Totals.kinds[form.kind](**dict(form.labels), **arrays), parts


def _layout(form: Form) -> tuple[Layout, dict[str, str]]:
    # In the slots' names, the whole form is in the layout's digest, and so in every receipt.
    slots = {name: f"{name} of {form.kind} {form.labels}" for name, *_ in form.arrays}
    return Layout.of_totals((slots[n], shape, whole) for n, shape, whole in form.arrays), slots
