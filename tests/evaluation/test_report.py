"""Reports of each kind of totals, and their confidence intervals."""

import csv
import json
from datetime import UTC, datetime

import numpy as np
import pytest
from scipy import stats

from coordinator.report.charts import BOTTOM, LEFT, RIGHT, TOP, line_chart
from coordinator.report.experiments import gather
from coordinator.report.files import write_report
from fedmore import totals as kinds
from fedmore.errors import FedmoreError
from fedmore.metrics import is_better
from fedmore.status import JobRecord, JobStatus, Result, RoundReport
from fedmore.totals.intervals import of_mean, wilson

RANDOM = np.random.default_rng(0)
TRUE = RANDOM.uniform(1, 2, (30, 2))
PREDICTED = TRUE + RANDOM.normal(0, 0.1, TRUE.shape)
TOTALS = {
    "ROC": kinds.BinaryTotals.count([-1, 2, 0.5], [0, 1, 0]),
    "Calibration": kinds.RiskTotals.count([1.0], [1]),
    "By class": kinds.ClassTotals.count("ab", [[1, 0], [1, 0]], [0, 1]),
    "MAPE": kinds.RegressionTotals.count("ab", PREDICTED, TRUE, 0.1),
    "By method": kinds.ReconstructionTotals.count("model", [30, 31, 35], [0.8, 0.9, 0.9], 1),
    "FROC": kinds.DetectionTotals.count(4, {"strict": ([0.9, 0.4], [0.5] * 9)}),
    "dice": kinds.MeanTotals.count(dice=[0.5, 0.7, 0.9]),
}


def record(totals, job="job", why="It was not connected.", **settings):
    status = JobStatus(
        **dict.fromkeys(("test", "best_round", "evaluation")),
        job=job,
        submitted_by="olive",
        submitted_at=datetime.now(UTC),
        detail="",
        state="finished",
        rounds_done=1,
        tested_round=1,
        synthetic=True,
        settings={"task": "any", "rounds": 1, **settings},
        refusals={},
        intervals={},
    )
    row = RoundReport(
        round=1,
        seconds=1,
        sites=["a"],
        upload_bytes=9,
        validation=totals.metrics(),
        left_out={"b": why},
    )
    results = [Result(model="federated", site="a", totals=totals)]
    return JobRecord(
        status=status,
        rounds=[row],
        version="1",
        contributors={},
        kept_rounds=[1],
        results=results,
        validation={},
    )


@pytest.mark.parametrize("plot", TOTALS)
def test_each_kind_of_totals_has_its_plots_and_is_called_synthetic(tmp_path, plot):
    page, document, *_ = write_report(gather([record(TOTALS[plot])]), tmp_path / "r.html")
    assert plot in page.read_text()
    assert "On synthetic test data" in page.read_text()
    assert json.loads(document.read_text())["experiments"][0]["test"] == TOTALS[plot].metrics()


def test_users_text_stays_text_in_the_page_and_the_spreadsheets(tmp_path):
    records = [
        record(TOTALS["ROC"], job=f"={n}+1", why="<script>alert(1)</script>") for n in (1, 2)
    ]
    page, _, *tables = write_report(gather(records), tmp_path / "r.html")
    assert "<script>" not in page.read_text()
    assert "&lt;script&gt;" in page.read_text()
    cells = [cell for table in tables for row in csv.reader(table.open()) for cell in row]
    assert "'=1+1" in cells
    assert not any(cell.startswith("=") for cell in cells)


def test_folds_pool_and_other_jobs_are_named_by_what_differs():
    records = [
        record(TOTALS["ROC"], f"j{s}{f}", folds=2, fold=f, seed=s) for s in (0, 1) for f in (1, 2)
    ]
    found = [(e.title, e.overall().metrics()["samples"]) for e in gather(records)]
    assert found == [("seed=0", 6), ("seed=1", 6)]
    assert gather(records[:1])[0].coverage == ", over only 1 of 2 folds"
    with pytest.raises(FedmoreError, match="same patients"):
        gather([records[0], records[0]])


@pytest.mark.parametrize("values", [[0.0], [5.0, 5.0], [1e-9, 3e-9], [-3.0, 1e7], [*range(5000)]])
def test_a_chart_holds_any_values(values):
    (line,) = line_chart("", "", {"": list(enumerate(values, 1))}).lines
    points = np.array([pair.split(",") for pair in line.path.split()], float)
    assert len(points) <= 401
    assert ((points >= [LEFT, TOP]) & (points <= [RIGHT, BOTTOM])).all()


def test_intervals_agree_with_scipy():
    assert wilson(81, 263) == pytest.approx(stats.binomtest(81, 263).proportion_ci(method="wilson"))
    for values in (TRUE[:, 0], TRUE[:5, 1]):
        expected = stats.ttest_1samp(values, 0).confidence_interval()
        assert of_mean(values.sum(), values @ values, len(values)) == pytest.approx(
            expected, rel=1e-3
        )
    intervals = TOTALS["MAPE"].intervals()
    expected = stats.pearsonr(PREDICTED[:, 0], TRUE[:, 0]).confidence_interval()
    assert intervals["pearson/a"] == pytest.approx(expected)
    errors = 100 * np.abs(PREDICTED / TRUE - 1).mean(1)
    assert intervals["mean_mape"] == pytest.approx(
        stats.ttest_1samp(errors, 0).confidence_interval(), rel=1e-4
    )


def test_the_interval_of_auc_covers_the_truth_95_times_in_100():
    random, truth, labels = (
        np.random.default_rng(0),
        stats.norm.cdf(1.5 / 2**0.5),
        np.arange(120) < 40,
    )
    draws = (random.normal(1.5 * labels) for _ in range(1000))
    ends = np.array(
        [kinds.BinaryTotals.count(logits, labels).intervals()["auc"] for logits in draws]
    )
    assert ((ends[:, 0] < truth) & (truth < ends[:, 1])).mean() == pytest.approx(0.95, abs=0.02)


def test_a_scores_name_says_which_way_is_better():
    lower = ["loss", "mse", "val_rmse", "mae_mm", "hd95", "surface_distance", "errors"]
    higher = ["dice", "auc", "mean_sensitivity", "map", "adhd_recall"]
    assert [name for name in lower + higher if is_better(name, 1, 2)] == lower


def test_a_batchs_mean_is_not_counted_as_one_sample():
    with pytest.raises(TypeError, match="dice is one number"):
        kinds.MeanTotals.count(dice=0.7)
