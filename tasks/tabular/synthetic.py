"""A synthetic cohort, whose outcomes are drawn from a made-up formula."""

import csv
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

_SMOKING = {"never": 0.0, "former": 0.5, "current": 1.2}


def write_cohort(
    folder: Path,
    samples: int,
    seed: int,
    outcomes: Sequence[str],
    draw: Callable[[float, np.random.Generator], Sequence[int]],
) -> None:
    """`draw` gives a patient's `outcomes` from their score."""
    random = np.random.default_rng(seed)
    with (folder / "cohort.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["patient", "age", "sex", "systolic", "cholesterol", "smoking", *outcomes])
        for number in range(1, samples + 1):
            age = round(random.uniform(35, 85))
            systolic = round(random.normal(105 + 0.5 * age, 15))
            cholesterol = round(random.lognormal(1.65, 0.2), 1)
            sex, smoking = random.choice(["female", "male"]), random.choice(list(_SMOKING))
            logit = 0.08 * (age - 60) + 0.03 * (systolic - 135) + 0.5 * (cholesterol - 5.3)
            logit += 0.7 * (sex == "male") + _SMOKING[smoking] - 1.8
            outcome = draw(logit, random)
            measured = cholesterol if random.random() > 0.15 else ""
            patient = f"synthetic-{seed}-{number}"
            table.writerow([patient, age, sex, systolic, measured, smoking, *outcome])
