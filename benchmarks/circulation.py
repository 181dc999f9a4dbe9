"""Personalising the circulation, one patient at a time and for a population."""

import time

import numpy as np

from tasks.wbc.physiology.personalisation import personalise
from tasks.wbc.synthetic import draw_measurements, draw_patients


def main() -> None:
    times = []
    for patient in draw_measurements(201, np.random.default_rng(1)):
        began = time.perf_counter()
        if not personalise(patient[None]).fitted.all():
            raise RuntimeError(f"No fit for {patient}.")
        times.append(time.perf_counter() - began)
    print(
        f"One patient: {np.median(times[1:]) * 1000:.0f} ms, and {max(times[1:]) * 1000:.0f} ms at "
        f"worst, after {times[0]:.1f} s for the first, which compiles the simulator"
    )
    began = time.perf_counter()
    draw_patients(10_000, seed=0)
    print(f"10,000 virtual patients: {time.perf_counter() - began:.0f} s")


if __name__ == "__main__":
    main()
