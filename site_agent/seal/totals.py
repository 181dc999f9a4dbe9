"""Evaluation totals under the seal. They add up unweighted."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedmore.more.key import SharedKey
from fedmore.protocol.sealed import Sealed
from fedmore.totals import Totals
from fedmore.totals.base import Form
from site_agent.seal.keyring import KeyRing
from site_agent.seal.layout import Layout
from site_agent.seal.receipt import Contribution, Subject
from site_agent.seal.sealer import Draft, open_sum

_ORDER = 1


Arrays = Mapping[str, NDArray[Any]]


def draft_totals(key: SharedKey, totals: Totals, subject: Subject, part: Contribution) -> Draft:
    slots = _slots(totals.form)
    return draft_arrays(key, {slots[n]: a for n, a in totals.arrays().items()}, subject, part)


def open_totals(
    key: SharedKey, form: Form, content: bytes, subject: Subject
) -> tuple[Totals, list[Contribution]]:
    slots = _slots(form)
    layout = Layout.of_totals((slots[name], shape, whole) for name, shape, whole in form.arrays)
    sums, parts = _open(key, layout, content, subject)
    arrays = {name: sums[slot] for name, slot in slots.items()}
    return Totals.kinds[form.kind](**dict(form.labels), **arrays), parts


def draft_arrays(key: SharedKey, arrays: Arrays, subject: Subject, part: Contribution) -> Draft:
    tensors = {name: torch.tensor(array) for name, array in arrays.items()}
    return Draft(key, _layout(arrays), _ORDER, tensors, subject=subject, contribution=part)


def open_arrays(
    key: SharedKey, like: Arrays, content: bytes, subject: Subject
) -> tuple[dict[str, NDArray[Any]], list[Contribution]]:
    return _open(key, _layout(like), content, subject)


def _open(
    key: SharedKey, layout: Layout, content: bytes, subject: Subject
) -> tuple[dict[str, NDArray[Any]], list[Contribution]]:
    """They are never stored, so no earlier key opens them."""
    opened = open_sum(KeyRing(key), layout, _ORDER, Sealed.from_bytes(content), subject=subject)
    sums = {name: tensor.numpy() for name, tensor in opened.tensors.items()}
    return sums, [receipt.contribution for receipt in opened.receipts]


def _layout(arrays: Arrays) -> Layout:
    return Layout.of_totals((name, a.shape, a.dtype == np.int64) for name, a in arrays.items())


def _slots(form: Form) -> dict[str, str]:
    """In their names, the whole form is in the layout's digest, and so in every receipt."""
    return {name: f"{name} of {form.kind} {form.labels}" for name, *_ in form.arrays}
