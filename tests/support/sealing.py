"""Sealing and adding outside a federation."""

import numpy as np

from fedmore.protocol.sealed import Sealed
from site_agent.seal.receipt import Contribution, Kind, Subject

SUBJECT = Subject(kind=Kind.UPDATE, job="job", settings_digest="digest", round=3)


def contribution(site, samples, total, **changes):
    fields = {"min_sites": 2, "parent": "parent", **changes}
    return Contribution(site=site, samples=samples, total=total, **fields)


def add(updates):
    receipts = tuple(receipt for update in updates for receipt in update.receipts)
    return Sealed(receipts, np.sum([update.words for update in updates], axis=0, dtype=np.uint32))
