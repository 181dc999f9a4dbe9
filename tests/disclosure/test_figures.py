"""What the coordinator holds after a real job, and what it says of the sites that it covers."""

import json
import re
import sqlite3
from contextlib import closing

import pytest
import torch
from sklearn.metrics import roc_auc_score

from site_agent.training import trainer
from tasks.registry import load_task
from tests.support.cohorts import JOB
from tests.support.commands import fedmore, fedmore_json
from tests.support.deployment import SITES
from tests.support.plain import largest_difference

NO_FIGURES = {"reporting_sites", "round"}


def numbers_in(value):
    if isinstance(value, dict):
        value = [item for name, item in value.items() if name not in NO_FIGURES]
    if isinstance(value, list):
        return [number for item in value for number in numbers_in(item)]
    return [value] if isinstance(value, int | float) and not isinstance(value, bool) else []


def stored_documents(deployment):
    """Every JSON value in the database, but for the jobs' settings."""
    with closing(sqlite3.connect(deployment.home.folder / "state.db")) as database:
        database.row_factory = sqlite3.Row
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        rows = [dict(row) for (t,) in tables for row in database.execute(f"SELECT * FROM {t}")]
    cells = (
        cell for row in rows for n, cell in row.items() if n not in {"settings", "lost_rounds"}
    )
    return [json.loads(cell) for cell in cells if str(cell).startswith(("{", "["))]


def pooled_auc(deployment, cohorts, job, sites):
    task = load_task(JOB)
    model = task.build_model()
    model.load_state_dict(deployment.weights(job))
    batch = task.collate([sample for site in sites for sample in cohorts.samples(site, "test")])
    with torch.no_grad():
        return roc_auc_score(batch["target"], task.infer(model, batch)["logit"])


def test_the_coordinator_holds_only_rounded_figures_and_the_auc_is_right(deployment, cohorts):
    job = cohorts.submit(rounds=3, cross_site=True)
    status = deployment.finish(job).status
    assert status.test["auc"] == pytest.approx(
        pooled_auc(deployment, cohorts, job, SITES), abs=2e-3
    )
    exact = sum(len(cohorts.samples(site, "test")) for site in SITES)
    assert abs(status.test["samples"] - exact) <= 2

    numbers = numbers_in(stored_documents(deployment))
    assert len(numbers) > 500
    assert all(number % 5 == 0 for number in numbers if isinstance(number, int))
    assert all(float(f"{number:.3g}") == number for number in numbers if isinstance(number, float))
    for result in deployment.operator.record(job).results:
        for figures in (result.overall, *result.by_site.values()):
            assert min(figures.metrics["band_samples"].values()) >= 10
            assert len(figures.curves[0].lines[""]) - 1 <= (figures.samples + 2) / 10

    files = [path for path in deployment.home.folder.rglob("*") if path.is_file()]
    assert not any(re.search(rb"(\d+(\.0)?, ?){50}", path.read_bytes()) for path in files)
    for name in ("coordinator.log", "audit.jsonl"):
        assert "samples" not in (deployment.home.folder / name).read_text().replace(
            "min_samples", ""
        )


def test_a_rare_class_is_left_out_before_sealing(deployment, cohorts):
    rows = [row | {"label": int(n < 2)} for n, row in enumerate(cohorts.rows["north"][:52])]
    cohorts.offer("north", rows, evaluate_only=True)
    for site in ("south", "west"):
        deployment.configure(site, min_sites=2)
    job = cohorts.submit(quorum=2)
    deployment.finish(job)
    (sent,) = deployment.audit("north", "sent_totals", job=job)
    assert sent["patients"] == 50
    north = deployment.operator.record(job).results[0].by_site["north"]
    assert not {"auc", "sensitivity"} & north.metrics.keys()


def test_a_site_that_shows_no_figures_joins_only_large_sums(deployment, cohorts):
    deployment.configure("north", share_site_figures=False)
    job = cohorts.submit()
    status = deployment.finish(job).status
    record = deployment.operator.record(job)
    assert status.coverage.sites == list(SITES)
    assert list(record.results[0].by_site) == list(record.validation.by_site) == ["south", "west"]
    assert status.test["auc"] == pytest.approx(
        pooled_auc(deployment, cohorts, job, SITES), abs=2e-3
    )

    operator = f"--dir={deployment.folder / 'operator'}"
    later = fedmore_json("job", "evaluate", job, "--sites=north,south", operator)["status"]
    assert later["coverage"] == {
        "sites": ["south"],
        "gaps": {
            "north": "It joins only sums of 3 sites or more (share_site_figures).",
            "west": "It was not asked.",
        },
    }
    assert later["test"]["auc"] == record.results[0].by_site["south"].metrics["auc"]


def test_figures_from_one_site_of_three_say_so_everywhere(deployment, cohorts, tmp_path):
    for site in ("south", "west"):
        deployment.configure(site, min_samples=150)
    job, operator = cohorts.submit(), f"--dir={deployment.folder / 'operator'}"
    watched = fedmore("job", "watch", job, operator)
    assert "On synthetic test data from 1 of 3 sites" in watched.stdout
    assert "west is not in the figures for the model 'federated': It has too few" in watched.stdout
    assert "validation from 1 of 3 sites" in watched.stderr
    assert "validation without south: It has too few patients" in watched.stderr
    assert "from 1 of 3 sites" in fedmore("job", "list", operator).stdout.split(job)[1]

    document = fedmore_json("job", "report", job, "--out", tmp_path / "r.html", operator)
    (experiment,) = document["experiments"]
    assert experiment["sites"] == ["north"]
    assert [gap["site"] for gap in experiment["gaps"]] == ["south", "west"]
    assert "all sites" not in (tmp_path / "r.html").read_text() + watched.stdout


def test_the_seed_alone_gives_neither_the_initial_model_nor_the_splits(deployment, cohorts):
    settings = {"hidden_units": 8, "local_epochs": 0, "seed": 3}
    jobs = [cohorts.submit(**settings) for _ in range(2)]
    first, second = (deployment.finish(job) and deployment.weights(job) for job in jobs)
    assert largest_difference(first, second) == 0
    task = load_task(JOB | settings)
    known = trainer.initial_weights(task, seed=3)["layers.0.weight"]
    assert (first["layers.0.weight"] - known).abs().max() > 0.1

    public = [r for r in task.scan(cohorts.path("north")).records if r.split == "test"]
    guessed = {tuple(next(task.prepare(record))["values"].tolist()) for record in public}
    tested = {tuple(sample["values"].tolist()) for sample in cohorts.samples("north", "test")}
    assert len(guessed & tested) < len(tested) / 2
