"""Reports of each kind of totals."""

import csv
import json
from datetime import UTC, datetime

import numpy as np
import pytest

from fedmore import totals as kinds
from fedmore.errors import FedmoreError
from fedmore.protocol.status import Coverage, JobRecord, JobStatus, Result, RoundReport
from fedmore.report.charts import BOTTOM, TOP, line_chart
from fedmore.report.experiments import gather
from fedmore.report.files import write_report
from tests.support.browser import open_page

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
    "Kaplan-Meier": kinds.SurvivalTotals.count(TRUE[:, 0], 9000 * TRUE[:, 1], [1] * 30, 9000),
    "MAE": kinds.NumberTotals.count(PREDICTED[:, 0], TRUE[:, 0]),
    "dice": kinds.MeanTotals.count(dice=[0.5, 0.7, 0.9]),
}


def record(totals, job="job", why="It was not connected.", **settings):
    figures, coverage = totals.figures(), Coverage(sites=["a"], gaps={"b": why})
    status = JobStatus(
        **dict.fromkeys(("test", "best_round", "evaluation", "coverage")),
        ranking=figures.ranking,
        lost_rounds=[],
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
        validation=figures.metrics,
        validation_coverage=coverage,
        left_out={"b": why},
    )
    results = [
        Result(model="federated", overall=figures, coverage=coverage, by_site={"a": figures})
    ]
    return JobRecord(
        status=status,
        rounds=[row],
        version="1",
        contributors={},
        kept_rounds=[1],
        results=results,
        validation=None,
        job_snapshots={},
    )


@pytest.mark.parametrize("plot", TOTALS)
def test_each_kind_of_totals_has_its_plots_and_is_called_synthetic(tmp_path, plot):
    page, document, *_ = write_report(gather([record(TOTALS[plot])]), tmp_path / "r.html")
    assert plot in page.read_text()
    assert "On synthetic test data from 1 of 2 sites" in page.read_text()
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


def test_folds_are_one_experiment_and_other_jobs_are_named_by_what_differs():
    records = [
        record(TOTALS["ROC"], f"j{s}{f}", folds=2, fold=f, seed=s) for s in (0, 1) for f in (1, 2)
    ]
    found = [(e.title, e.overall().samples) for e in gather(records)]
    assert found == [("seed=0", 6), ("seed=1", 6)]
    assert gather(records[:1])[0].folds == ", over only 1 of 2 folds"
    with pytest.raises(FedmoreError, match="same patients"):
        gather([records[0], records[0]])


@pytest.mark.parametrize("values", [[0.0], [5.0, 5.0], [1e-9, 3e-9], [-3.0, 1e7], [*range(5000)]])
def test_a_chart_holds_any_values(values):
    (line,) = (chart := line_chart("", "", {"": list(enumerate(values, 1))})).lines
    points = np.array([pair.split(",") for pair in line.path.split()], float)
    assert len(points) <= 401
    assert ((points >= [chart.left - 0.1, TOP]) & (points <= [chart.right + 0.1, BOTTOM])).all()


def test_a_missing_site_is_named_wherever_a_figure_stands(tmp_path):
    page, document, table, rounds = write_report(
        gather([record(TOTALS["ROC"])]), tmp_path / "r.html"
    )
    for path in (page, document, table):
        assert "1 of 2 sites" in path.read_text()
        assert "all sites" not in path.read_text()
    assert "validation AUC, from 1 of 2 sites" in page.read_text()
    assert json.loads(document.read_text())["experiments"][0]["gaps"] == [
        {"model": "federated", "site": "b", "reason": "It was not connected."}
    ]
    assert next(csv.DictReader(rounds.open()))["validation_sites"] == "a"


def test_many_sites_print_whole_and_every_label_is_legible(tmp_path):
    sites, figures = [f"university-hospital-{n}" for n in range(14)], TOTALS["ROC"].figures()
    coverage, by_site = Coverage(sites=sites, gaps={}), dict.fromkeys(sites, figures)
    models = ("federated", "alone", *(f"{site} alone" for site in sites))
    results = [Result(model=m, overall=figures, coverage=coverage, by_site=by_site) for m in models]
    first = record(TOTALS["ROC"])
    rounds = [
        first.rounds[0].model_copy(
            update={"round": n, "seconds": 1e-4 * n, "validation": {"loss": v}}
        )
        for n, v in ((1, 123456.7), (20_000, 123457.1))
    ]
    records = [first.model_copy(update={"results": results, "rounds": rounds})]
    path, *_ = write_report(
        gather([*records, record(TOTALS["Kaplan-Meier"], "b")]), tmp_path / "r.html"
    )
    faults = """() => [
        ...[...document.querySelectorAll("svg text")].filter((text) => {
            const [own, chart] = [text, text.ownerSVGElement].map((e) => e.getBoundingClientRect());
            const size = parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a;
            return size < 11 || own.left < chart.left || own.right > chart.right
                || own.top < chart.top || own.bottom > chart.bottom;
        }),
        ...[...document.querySelectorAll(".scroll")].filter((part) => matchMedia("print").matches
            && (part.scrollHeight > part.clientHeight || part.scrollWidth > part.clientWidth + 1)),
    ].map((element) => element.textContent.slice(0, 80))"""
    with open_page() as page:
        page.goto(path.as_uri())
        for media, width in (("screen", 1280), ("screen", 360), ("print", 718)):
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 900})
            assert page.evaluate(faults) == [], (media, width)
        assert page.locator(".settings").first.is_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 718
