"""Our side of an aggregation: three sites seal, the coordinator adds, and one site opens."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fedmore.more.key import SharedKey
from fedmore.protocol.sealed import Sealed, add_files
from site_agent.seal.layout import Layout
from site_agent.seal.receipt import Contribution, Kind, Subject
from site_agent.seal.sealer import Sealer

SAMPLES = (200, 300, 500)

Vector = NDArray[np.float32]


def by_seal(updates: list[Vector]) -> tuple[Vector, int]:
    model = nn.Linear(len(updates[0]), 1, bias=False, device="meta")
    sealer = Sealer(SharedKey.generate(), Layout.of(model, 8), order=2)
    subject = Subject(kind=Kind.UPDATE, job="bench", settings_digest="", round=1)
    with tempfile.TemporaryDirectory() as folder:
        uploads = [Path(folder, str(site)) for site in range(len(updates))]
        for upload, update, samples in zip(uploads, updates, SAMPLES, strict=True):
            part = Contribution(
                site=upload.name, samples=samples, total=sum(SAMPLES), min_sites=3, parent=None
            )
            sealed = sealer.seal(
                {"weight": torch.from_numpy(update)}, subject=subject, contribution=part
            )
            with upload.open("wb") as file:
                file.writelines(sealed.chunks())
        with Path(folder, "sum").open("w+b") as file:
            add_files(uploads, file)
            file.seek(0)
            opened = sealer.open(Sealed.from_bytes(file.read()), subject=subject)
    return opened["weight"].numpy().ravel(), sealed.header.file_size
