"""Evaluation totals under the seal. They add up unweighted."""

import torch

from fedmore.more.key import SharedKey
from fedmore.sealed import Sealed
from fedmore.totals import Totals, from_vector
from fedmore.totals.base import Form
from site_agent.seal.layout import Layout
from site_agent.seal.receipt import Contribution, Receipt, Subject
from site_agent.seal.sealer import Sealer


def seal_totals(key: SharedKey, totals: Totals, subject: Subject, part: Contribution) -> bytes:
    sealer, name = _sealer(key, totals.form)
    vector = torch.from_numpy(totals.vector())
    return b"".join(sealer.seal({name: vector}, subject=subject, contribution=part).chunks())


def open_totals(
    key: SharedKey, form: Form, content: bytes, subject: Subject
) -> tuple[Totals, list[Contribution]]:
    sealer, name = _sealer(key, form)
    unverified = Sealed.from_bytes(content)
    vector = sealer.open(unverified, subject=subject)[name].numpy()
    parts = [Receipt.authenticate(key, receipt).contribution for receipt in unverified.receipts]
    return from_vector(form, vector), parts


def _sealer(key: SharedKey, form: Form) -> tuple[Sealer, str]:
    # As the slot's name, the form is in the layout's digest, and so in every receipt.
    name = form.model_dump_json()
    return Sealer(key, Layout.of_totals(name, sum(form.sizes)), order=1), name
