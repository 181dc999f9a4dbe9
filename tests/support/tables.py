"""Small synthetic tables, given by column."""

import csv

import numpy as np

from tasks.registry import load_task_for


def write(path, columns, **dialect):
    with path.open("w", newline="") as file:
        csv.writer(file, **dialect).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def cohort(rows=300, seed=0, **more):
    random = np.random.default_rng(seed)
    lactate = random.lognormal(0.7, 0.4, rows).round(2)
    return {
        "age": random.integers(30, 90, rows).tolist(),
        "sodium": random.normal(140, 4, rows).round(1).tolist(),
        "lactate": lactate.tolist(),
        "label": (random.logistic(size=rows) < 2 * lactate - 5).astype(int).tolist(),
        **more,
    }


def scanned(path, **settings):
    task = load_task_for({"task": "risk", **settings}, [path])
    return task, task.scan(path)


def patients_in(path, **settings):
    return len({record.patient for record in scanned(path, **settings)[1].records})
