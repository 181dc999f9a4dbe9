"""From an untidy synthetic table with a rare outcome, at unlike sites, to predictions."""

import numpy as np
import pytest
from safetensors.torch import load_file

from fedmore.simulation import simulate
from tests.support.commands import error_of, fedmore_json
from tests.support.tables import write

READING = {"patient": "dossier", "missing": {"lactate": "-999"}}


def site(path, rows, shift, seed):
    random = np.random.default_rng(seed)
    lactate = random.normal(3, 0.7, rows).round(2)
    died = random.logistic(size=rows) < 1.6 * (lactate - 3) - 3.6 + shift
    lactate[::20] = -999
    dossier = [f"D{seed}{number // 2:05}" for number in range(rows)]
    return write(path, {"dossier": dossier, "lactate": lactate, "label": died.astype(int)})


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rare")
    shapes = enumerate([(30_000, 0.5), (10_000, -0.5), (10_000, -0.5), (10_000, -0.5)])
    tables = [site(folder / f"{seed}.csv", *shape, seed) for seed, shape in shapes]
    return simulate("risk", folder / "run", data=tables, settings=READING | {"rounds": 12})


def test_the_threshold_finds_a_rare_outcome_and_is_kept_and_reported(result):
    assert min(result.test["sensitivity"], result.test["specificity"]) > 0.6
    assert 0.03 < result.test["threshold"] < 0.07
    assert load_file(result.model)["threshold"].item() == pytest.approx(result.test["threshold"])


def test_the_largest_site_has_no_more_say_than_its_patients_give_it(result):
    assert result.test["observed_to_expected"] == pytest.approx(1, abs=0.1)


def test_predict_uses_the_threshold_and_takes_the_users_codes(result, tmp_path):
    path = write(tmp_path / "new.csv", {"dossier": list("abcd"), "lactate": [2, 4.5, -999, 999]})
    assert "--set missing.lactate=999" in error_of("predict", result.model, path)
    rows = fedmore_json("predict", result.model, path, "--set=missing=999")
    assert [(row["patient"], row["label"]) for row in rows] == [
        ("a", "negative"),
        ("b", "positive"),
    ]
    assert rows[1]["risk"] < 0.5
    assert "columns cannot be set" in error_of("predict", result.model, path, "--set=columns=a")
