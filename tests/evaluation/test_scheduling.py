"""Picking a model, evaluating it later and elsewhere, and starting from it."""

import csv
import json
import statistics

import pytest
import torch

from fedmore.errors import RefusalError
from fedmore.protocol.status import EvaluationRequest, State
from site_agent.storage.models import ModelFile
from site_agent.training import trainer
from tasks.registry import load_task
from tests.evaluation.conftest import SIZES
from tests.support.commands import error_of, eventually, fedmore, fedmore_json
from tests.support.deployment import SITES
from tests.support.plain import largest_difference, train_plainly
from tests.support.strategies import datasets_of, first_weights

OVERFITTING = {"hidden_units": 64, "weight_decay": 0, "local_epochs": 25, "schedule": "constant"}


def operator(deployment):
    return f"--dir={deployment.folder / 'operator'}"


def plain_loss(task, weights, dataset):
    model = task.build_model()
    model.load_state_dict(weights)
    batch = task.collate(list(dataset.samples("test", range(dataset.count("test")))))
    logits = task.infer(model, batch)["logit"]
    return torch.nn.functional.binary_cross_entropy_with_logits(logits, batch["target"]).item()


def test_the_best_round_by_validation_is_tested_and_exported_and_patience_ends_the_job(deployment):
    settings = {**deployment.risk, **OVERFITTING, "rounds": 40, "patience": 2}
    job = deployment.submit(**settings)
    report = deployment.finish(job)
    losses = [row.validation["loss"] for row in report.rounds]
    best = losses.index(min(losses)) + 1
    assert (report.status.tested_round, len(losses)) == (best, best + 2)
    assert report.status.describe_model() == (
        f"It stopped early. Its model is round {best}, which has the lowest validation loss."
    )
    tests = deployment.audit("west", "sent_totals", job=job, split="test")
    assert [entry["round"] for entry in tests] == [best]
    assert not deployment.audit("west", "step_back", job=job)

    weights, task = deployment.weights(job), load_task(settings)
    assert (
        ModelFile.read(deployment.folder / f"{job}-north.safetensors").provenance.aggregate.round
        == best
    )
    datasets = datasets_of(deployment, task).values()
    total = sum(plain_loss(task, weights, d) * d.count("test") for d in datasets)
    assert total / report.status.test["samples"] == pytest.approx(
        report.status.test["loss"], rel=1e-5
    )
    low, high = report.status.intervals["auc"]
    assert low < report.status.test["auc"] < high


def test_a_best_round_cannot_be_picked_without_validation_figures(deployment):
    for site in SITES:
        deployment.configure(site, min_samples=50)
    job = deployment.submit(**deployment.risk, best_by="auc")
    status = deployment.wait_for(job, lambda status: status.state == State.FAILED)
    assert "enough validation patients" in status.detail


def test_a_kept_round_is_evaluated_later_at_a_site_that_never_trained(deployment):
    job = deployment.submit(
        **deployment.risk, rounds=5, keep_every=2, sites="north,south", quorum=2, evaluate_every=0
    )
    trained = deployment.finish(job).status.test
    again = fedmore_json("job", "evaluate", job, operator(deployment))["status"]
    assert again["test"] == trained
    assert "It has 2, 4, 5" in error_of("job", "evaluate", job, "--round=3", operator(deployment))

    printed = fedmore(
        "job", "evaluate", job, "--round=2", "--sites=west", operator(deployment)
    ).stdout
    (sent,) = deployment.audit("west", "sent_totals", job=job)
    assert (sent["round"], f"samples {sent['samples']}" in printed) == (2, True)
    assert not deployment.audit("west", "sent_model", job=job)
    assert deployment.sites["west"].vault.get(f"model.{job}") is None
    assert largest_difference(deployment.weights(job, "west"), deployment.weights(job)) == 0
    assert "north is not in the figures for the model 'federated': It was not asked." in printed
    assert "from 1 of 3 sites" in printed
    with pytest.raises(RefusalError, match="is an evaluation"):
        deployment.operator.evaluate(EvaluationRequest(job=again["job"]))


@pytest.mark.parametrize("by", ["the site", "the job"])
def test_a_site_that_only_evaluates_tests_on_all_its_data(deployment, by):
    settings = {"evaluation_sites": "north"} if by == "the job" else {}
    source = {"path": str(deployment.folder / "north-data"), "evaluate_only": by == "the site"}
    deployment.configure("north", data={"risk": source})
    job = deployment.submit(**deployment.risk, quorum=2, **settings)
    assert [(row.sites, row.left_out) for row in deployment.finish(job).rounds] == [
        (["south", "west"], {})
    ] * 2
    (sent,) = deployment.audit("north", "sent_totals", job=job)
    assert (sent["split"], sent["samples"]) == ("test", SIZES["north"])
    assert not deployment.audit("north", "sent_model", job=job)
    assert "north (did not train)" in fedmore("job", "watch", job, operator(deployment)).stdout


def test_no_model_is_tested_on_patients_that_it_learned_from(deployment):
    first = deployment.submit(**deployment.risk, rounds=1)
    unseen = deployment.finish(first).status.test["samples"]
    folds = [
        deployment.submit(**deployment.risk, rounds=1, start_from=first, folds=2, fold=number)
        for number in (1, 2)
    ]
    for site in SITES:
        deployment.configure(site, min_samples=1)
    assert sum(deployment.finish(job).status.test["samples"] for job in folds) == unseen

    source = {"path": str(deployment.folder / "north-data"), "evaluate_only": True}
    deployment.configure("north", data={"risk": source})
    again = fedmore_json("job", "evaluate", first, operator(deployment))["status"]
    assert again["test"]["samples"] == unseen


def test_nor_is_a_descendant_of_it_when_the_site_sat_out_the_job_between(deployment):
    deployment.configure("west", min_samples=1)
    first = deployment.submit(**deployment.risk, rounds=1)
    deployment.finish(first)
    others = {**deployment.risk, "rounds": 1, "quorum": 2}
    second = deployment.submit(**others, start_from=first, sites="north,south")
    deployment.finish(second)
    third = deployment.submit(**others, start_from=second, evaluation_sites="west")
    deployment.finish(third)
    (unseen,), (tested,) = (
        deployment.audit("west", "sent_totals", job=job, split="test") for job in (first, third)
    )
    assert tested["samples"] == unseen["samples"] < SIZES["west"] / 4


def test_a_table_of_test_rows_serves_to_evaluate_but_not_with_rows_that_trained(
    deployment, tmp_path
):
    (table,) = (deployment.folder / "west-data").glob("*.csv")
    rows = [
        {name: cell for name, cell in row.items() if name not in {"patient", "split"}}
        for row in csv.DictReader(table.open())
    ]

    def offer(**more):
        with (tmp_path / "rows.csv").open("w") as file:
            writer = csv.DictWriter(file, [*rows[0], *more])
            writer.writeheader()
            writer.writerows(row | more for row in rows)
        deployment.configure("west", data={"risk": {"path": str(tmp_path / "rows.csv")}})

    offer()
    job = deployment.submit(**deployment.risk, rounds=1)
    deployment.finish(job)
    offer(split="test")
    fedmore("job", "evaluate", job, "--sites=west", operator(deployment))
    first, again = deployment.audit("west", "sent_totals", job=job, split="test")
    assert again["samples"] == first["samples"] < SIZES["west"] / 4


def test_local_models_cross_sites_only_with_consent_and_through_a_restart(deployment):
    deployment.configure("south", share_local_model=True)
    deployment.set_fault("west", "hold local")
    settings = {**deployment.risk, "rounds": 3, "cross_site": True}
    job = deployment.submit(**settings)
    (stored,) = eventually(
        lambda: list(deployment.folder.glob("*/local-models/*/*.sealed")), "a model"
    )
    assert stored.stem == "south"
    eventually(lambda: deployment.audit("west", "asked", job=job, action="evaluatelocal"), "west")
    deployment.restart("coordinator")
    deployment.set_fault("west", "")
    deployment.finish(job)
    results = {r.model: r.by_site for r in deployment.operator.record(job).results}
    assert {model: tuple(by_site) for model, by_site in results.items()} == dict.fromkeys(
        ("federated", "alone", "south alone"), SITES
    )
    assert [len(deployment.audit(s, "sent_model", job=job, local=True)) for s in SITES] == [0, 1, 0]
    eventually(lambda: not stored.exists(), "the local model to be discarded")

    task = load_task(settings)
    datasets = datasets_of(deployment, task)
    weights = first_weights(task, [datasets["south"]])
    for number in (1, 2, 3):
        seed = trainer.round_seed(task, "south", number)
        batches = trainer.training_batches(task, datasets["south"], seed)
        weights = train_plainly(task, weights, batches, seed, (number - 1) / 3)
    for site in SITES:
        found = results["south alone"][site].metrics["loss"]
        assert found == pytest.approx(plain_loss(task, weights, datasets[site]), rel=1e-4)


def test_cross_validation_tests_each_patient_once(deployment, tmp_path):
    columns = ",".join(
        name for name in deployment.risk["columns"] if name not in deployment.risk["categories"]
    )
    submit = "job", "submit", "risk", "--rounds=1", f"--set=columns={columns}", "--set=folds=3"
    jobs = fedmore_json(*submit, operator(deployment))["jobs"]
    tests = [deployment.finish(job).status.test for job in jobs]
    counts, aucs = ([test[name] for test in tests] for name in ("samples", "auc"))
    fedmore("job", "report", *jobs, "--out", tmp_path / "cv.html", operator(deployment))
    (experiment,) = json.loads((tmp_path / "cv.json").read_text())["experiments"]
    assert experiment["test"]["samples"] == sum(counts) == sum(SIZES.values())
    assert experiment["test"]["auc"] == pytest.approx(statistics.mean(aucs))
    assert experiment["spreads"]["auc"] == pytest.approx(statistics.stdev(aucs))
    assert "mean and standard deviation" in (tmp_path / "cv.html").read_text()
    rows = csv.DictReader((tmp_path / "cv.csv").open())
    assert {
        r["site"]: int(r["value"]) for r in rows if r["metric"] == "samples"
    }.items() >= SIZES.items()


def test_a_job_starts_from_an_earlier_ones_sealed_model(deployment):
    first = deployment.submit(
        **deployment.risk, hidden_units=3, strategy="fedadam", sites="south,west", quorum=2
    )
    with pytest.raises(RefusalError, match="has not ended"):
        deployment.submit(**deployment.risk, start_from=first)
    deployment.finish(first)
    submit = "job", "submit", "risk", "--start-from", first, "--rounds=1", operator(deployment)
    second = fedmore_json(*submit, "--set=local_epochs=0", "--set=more_order=1")["job"]
    named = deployment.finish(second).status.settings["start_aggregate"]
    assert named["identity"] == deployment.history(first).last().identity
    assert deployment.audit("north", "started_from", job=second, earlier=first)
    assert largest_difference(deployment.weights(second), deployment.weights(first, "west")) < 1e-6
    assert "earlier job has hidden_units = 3" in error_of(*submit, "--set=hidden_units=4")

    other_columns = {**deployment.risk, "columns": deployment.risk["columns"][::-1]}
    third = deployment.submit(**other_columns, hidden_units=3, start_from=first)
    assert (
        "earlier job has columns"
        in deployment.wait_for(third, lambda s: s.state == State.FAILED).detail
    )
