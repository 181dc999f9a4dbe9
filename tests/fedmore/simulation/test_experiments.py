"""Simulated experiments, called from Python as a user's own tests would."""

from collections import Counter

import pytest

from fedmore.errors import FedmoreError
from fedmore.simulation import simulate
from fedmore.simulation.conditions import skewed_part
from site_agent.storage.models import ModelFile
from tasks.catalogue import Catalogue, Record
from tasks.registry import load_task
from tasks.splits import fold
from tasks.synthetic import write_synthetic_data
from tests.support.commands import fedmore, fedmore_json
from tests.support.dbt import SMALL
from tests.support.plain import bits, largest_difference


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    write_synthetic_data(load_task({"task": "risk"}), folder, 600, seed=0)
    return folder


def test_the_same_seed_gives_the_same_skews_dropouts_and_model(cohort, tmp_path):
    options = {
        "data": cohort,
        "sites": 4,
        "label_skew": 1,
        "size_skew": 3,
        "dropout": 0.4,
        "baselines": True,
    }
    first, second = (
        simulate("risk", tmp_path / name, settings={"rounds": 5, "strategy": "scaffold"}, **options)
        for name in ("a", "b")
    )
    sites = [[row.sites for row in result.rounds] for result in (first, second)]
    assert sites[0] == sites[1]
    assert 2 <= min(map(len, sites[0])) < max(map(len, sites[0]))
    assert bits(ModelFile.read(first.model).weights) == bits(ModelFile.read(second.model).weights)
    results = [result.document()["experiments"][0]["results"] for result in (first, second)]
    assert results[0] == results[1]
    overall = {row["model"]: row["metrics"] for row in results[0] if row["site"] == "all sites"}
    assert overall.keys() >= {"federated", "pooled", "alone", "site-1 alone"}
    assert {metrics["samples"] for metrics in overall.values()} == {first.test["samples"]}
    assert overall["pooled"]["loss"] < max(overall[f"site-{n} alone"]["loss"] for n in (1, 2, 3, 4))
    assert "It dropped out" in first.report.read_text()


def test_a_comparison_with_a_site_that_lags(cohort, tmp_path):
    options = "--data", cohort, "--rounds=1", "--set=deadline_seconds=2", "--lag=site-3=600"
    compare = "--compare", "strategy=fedavg,FedAdam"
    result = fedmore_json("simulate", "risk", *options, *compare, "--out", tmp_path)
    assert list(result["rounds"][0]["left_out"]) == ["site-3"]
    first, second = result["experiments"]
    assert (first["title"], second["title"]) == ("strategy=fedavg", "strategy=fedadam")
    assert first["test"]["loss"] == result["test"]["loss"] != second["test"]["loss"]
    assert len(list(tmp_path.glob("*.safetensors"))) == 2


def test_the_two_stages_of_dbt_as_two_simulations_and_then_a_prediction(tmp_path):
    data, small = tmp_path / "data", {**SMALL, "rounds": 1, "baselines": False}
    write_synthetic_data(load_task({"task": "dbt"}), data, 10, seed=0)
    stage = {"stage": "mammogram", "encoder": "random"}
    first = simulate("dbt", tmp_path / "a", data=data, sites=2, settings=small | stage)
    del small["width"]
    second = simulate(
        "dbt",
        tmp_path / "b",
        data=data,
        settings=small | {"learning_rate": 1e-6, "seed": 5},
        start_from=tmp_path / "a",
    )
    models = [ModelFile.read(result.model).weights for result in (first, second)]
    assert 0 < largest_difference(*models) < 1e-5
    assert list(second.test["sensitivity"])[2:5] == ["0.7", "1", "2"]
    fedmore("predict", second.model, data / "synthetic-0-2", "--out", tmp_path / "found")
    assert len(list((tmp_path / "found").glob("*.png"))) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dropout": 1}, "dropout: Input should be less than 1"),
        ({"lag": {"site-9": 1}}, "no site called site-9"),
        ({"compare": {"strategy": ["fedavg", "sgd"]}}, "strategy: Input should be"),
        ({"compare": {"seed": [1]}, "settings": {"seed": 2}}, "both set and compared"),
        ({"settings": {"best_by": "psnr"}}, "best_by: this task has accuracy"),
        ({"settings": {"patience": 2, "evaluate_every": 0}}, "need evaluations"),
        ({"settings": {"evaluation_sites": "site-1,site-2"}}, "only 1 of the sites train"),
        ({"settings": {"strategy": "fedbn"}}, "no batch normalisation"),
        ({"start_from": "nowhere"}, "does not hold a finished simulation"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(tmp_path, options, message):
    with pytest.raises(FedmoreError, match=message):
        simulate("risk", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder, task = tmp_path_factory.mktemp("digits"), load_task({"task": "mnist"})
    write_synthetic_data(task, folder, 1200, seed=0)
    return task.scan(folder)


@pytest.mark.parametrize(("alpha", "least", "most"), [(0.05, 0.65, 1), (1000, 0.15, 0.3)])
def test_skew_deals_every_patient_once_and_concentrates_labels(digits, alpha, least, most):
    parts = [skewed_part(digits, index, 5, alpha, None, seed=1) for index in range(1, 6)]
    assert sorted(r.patient for part in parts for r in part.records) == sorted(
        r.patient for r in digits.records
    )
    counts = [Counter(r.fields["label"] for r in part.records) for part in parts]
    largest_shares = [
        max(c[label] for c in counts) / sum(c[label] for c in counts) for label in "0123456789"
    ]
    assert least < sum(largest_shares) / 10 <= most
    assert all(part.count("train") for part in parts)


def test_folds_leave_the_datas_own_test_patients_alone(tmp_path):
    records = [Record(tmp_path, str(n // 2), "test" if n >= 160 else None) for n in range(200)]
    folds = [fold(Catalogue.build(tmp_path, records, []), number, 4, b"") for number in range(1, 5)]
    tested = sorted(int(r.patient) for f in folds for r in f.records if r.split == "test")
    assert tested == [n // 2 for n in range(160)]
    assert all(len(f.records) == 160 and f.count("validation") for f in folds)
