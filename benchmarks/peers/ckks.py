"""Protecting, adding and opening three sites' updates: the seal against TenSEAL's CKKS.

CKKS has NVIDIA FLARE 2.9's default parameters. Both sides run on one thread, and go through bytes.
"""

import time

import numpy as np
import tenseal
import torch

from benchmarks.peers.sealing import SAMPLES, Vector, by_seal
from fedmore.system import allocator

PARAMETERS = 17_000_000

_SLOTS = 4096
"""Values in one ciphertext. Filling every one spares CKKS the waste of small layers."""


def by_ckks(updates: list[Vector]) -> tuple[Vector, int]:
    context = tenseal.context(
        tenseal.SCHEME_TYPE.CKKS, 8192, coeff_mod_bit_sizes=[60, 40, 40], n_threads=1
    )
    context.global_scale = 2**40
    mean, size = np.empty(PARAMETERS, np.float32), 0
    for start in range(0, PARAMETERS, _SLOTS):
        part = slice(start, start + _SLOTS)
        uploads = [
            tenseal.ckks_vector(
                context, (update[part] * (samples / sum(SAMPLES))).tolist()
            ).serialize()
            for update, samples in zip(updates, SAMPLES, strict=True)
        ]
        total, *others = (tenseal.ckks_vector_from(context, upload) for upload in uploads)
        for other in others:
            total += other
        mean[part] = tenseal.ckks_vector_from(context, total.serialize()).decrypt()
        size += len(uploads[0])
    return mean, size


def main() -> None:
    allocator.keep_freed_memory()
    torch.set_num_threads(1)
    random = np.random.default_rng(0)
    updates = [random.normal(0, 0.05, PARAMETERS).astype(np.float32) for _ in SAMPLES]
    exact, costs = np.average(updates, 0, SAMPLES), []
    # One run of CKKS is already thousands of the same small step. The seal's is too short to trust.
    for name, aggregate, runs in (("The seal", by_seal, 7), ("CKKS", by_ckks, 1)):
        seconds = []
        for _ in range(runs):
            began = time.perf_counter()
            mean, size = aggregate(updates)
            seconds.append(time.perf_counter() - began)
        costs.append((float(np.median(seconds)), size / PARAMETERS))
        error = np.abs(mean - exact).max()
        print(
            f"{name}: {costs[-1][0]:.2f} s, {costs[-1][1]:.1f} bytes a parameter, error {error:.1e}"
        )
    faster, smaller = np.divide(costs[1], costs[0])
    print(f"The seal is {faster:.1f} times faster, with {smaller:.2f} times fewer bytes")


if __name__ == "__main__":
    main()
