"""Projection and its adjoint at the thesis's geometry, beside ASTRA's CPU code."""

import time
from collections.abc import Callable

import astra
import numpy as np
import psutil
import torch

from benchmarks.support.federation import MB, peak_memory
from tasks.ct.operators.projection import back_project, project
from tasks.ct.settings import CtSettings
from tasks.ct.synthetic import draw_phantom


def best_time(call: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return min(times)


def main() -> None:
    geometry = CtSettings(task="ct", preset="full").geometry
    phantom = 1 + draw_phantom(np.random.default_rng(0)).repeat(2, 0).repeat(2, 1) / 1000
    image = torch.from_numpy(phantom).float()
    before, ours = peak_memory(psutil.Process()), {}
    for threads in (1, 2):
        torch.set_num_threads(threads)
        ours[threads] = best_time(lambda: back_project(project(image, geometry), geometry), 5)
    memory = peak_memory(psutil.Process()) - before

    # ASTRA's lengths are in pixels. Its fan beam has a line kernel and a strip kernel, and the
    # line is the faster.
    angles = np.linspace(0, 2 * np.pi, geometry.angles, endpoint=False)
    radius, cell = geometry.source_mm / geometry.pixel_mm, 2 * geometry.cell_mm / geometry.pixel_mm
    beam = astra.create_proj_geom("fanflat", cell, geometry.detectors, angles, radius, radius)
    projector = astra.create_projector("line_fanflat", beam, astra.create_vol_geom(geometry.size))
    operator = astra.OpTomo(projector)
    theirs = best_time(lambda: operator.BP(operator.FP(image.numpy())), 2)
    expected = operator.FP(image.numpy()) * geometry.pixel_mm
    gap = np.linalg.norm(project(image, geometry).numpy() - expected) / np.linalg.norm(expected)

    print(f"Forward and adjoint, 512x512, 1,000 angles; the sinograms differ by {gap:.2%}")
    print(f"  ASTRA {astra.__version__}, one core  {theirs:.2f} s")
    for threads, seconds in ours.items():
        print(
            f"  ours, {threads} thread(s)     {seconds:.2f} s, {theirs / seconds:.1f} times as fast"
        )
    print(f"  ours added {memory / MB:.0f} MB to the process, compilation included")


if __name__ == "__main__":
    main()
