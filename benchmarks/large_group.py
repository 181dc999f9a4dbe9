"""One site's CPU in a round with many others: sealing its update, and opening the sum."""

import sys
import time
from dataclasses import replace

import numpy as np
import torch

from benchmarks.peers.sealing import ORDER, SUBJECT, attempts_of, layout_for
from fedmore.more.key import SharedKey
from fedmore.protocol.sealed import Sealed
from fedmore.system import allocator
from site_agent.seal.keyring import KeyRing
from site_agent.seal.sealer import open_sum

PARAMETERS = 17_000_000


def main(sites: int) -> None:
    allocator.keep_freed_memory()
    torch.set_num_threads(1)
    key = SharedKey.generate()
    update = np.random.default_rng(0).normal(0, 0.05, PARAMETERS).astype(np.float32)
    began = time.process_time()
    first, *others = attempts = attempts_of(key, [update] * sites, [100] * sites)
    drafting, tickets = (time.process_time() - began) / sites, [a.ticket.content for a in attempts]

    began = time.process_time()
    own = first.seal(first.ticket.enter(tickets))
    sealing, words, receipts = drafting + time.process_time() - began, own.words, [*own.receipts]
    for attempt in others:
        # The others leave out the masks among themselves, which would cancel.
        group = attempt.ticket.enter(tickets)
        sealed = attempt.seal(replace(group, secrets={"site-0": group.secrets["site-0"]}))
        words += sealed.words
        receipts += sealed.receipts

    began, total = time.process_time(), Sealed(tuple(receipts), words)
    open_sum(KeyRing(key), layout_for(update), ORDER, total, subject=SUBJECT)
    print(
        f"{sites} sites: {sealing:.2f} s to seal, and {time.process_time() - began:.2f} s to open"
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
