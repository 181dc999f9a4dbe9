"""A bad input never costs the good ones their rows."""

import json

import pytest

from fedmore.cli.predictions import say_predictions
from fedmore.errors import FedmoreError
from fedmore.protocol.settings import Aggregate
from site_agent.predict import predict
from site_agent.storage.models import ModelFile, Provenance
from tasks.registry import load_task
from tasks.risk.task import Risk
from tasks.synthetic import write_synthetic_data
from tests.support.commands import fedmore


def untrained(**settings):
    aggregate = Aggregate(round=1, identity="0" * 64)
    provenance = Provenance(job="job", settings=settings, aggregate=aggregate, synthetic=False)
    return ModelFile(provenance, load_task(settings).build_model().state_dict())


def test_risk_answers_the_rows_and_tables_around_bad_ones(tmp_path):
    (tmp_path / "model").write_bytes(untrained(task="risk", columns="age").to_bytes())
    (tables := tmp_path / "tables").mkdir()
    (tables / "a.csv").write_text("weight\n70\n")
    (tables / "b.csv").write_text("age\n50\nold\n60\n")
    done = fedmore("predict", tmp_path / "model", tables, "--json", status=1)
    assert [row["line"] for row in json.loads(done.stdout)] == [2, 4]
    assert "a.csv has no header with the column age" in done.stderr
    assert "b.csv, line 3: the age 'old' is not a number" in done.stderr


def test_so_does_personalisation(tmp_path):
    write_synthetic_data(load_task({"task": "wbc"}), tmp_path, 3, seed=0)
    header, first, second, third = (tmp_path / "patients.csv").read_text().splitlines()
    second = ",".join(["high"] * len(second.split(",")))
    (tmp_path / "patients.csv").write_text("\n".join([header, first, second, third]))
    done = fedmore("wbc", "personalise", tmp_path / "patients.csv", "--json", status=1)
    assert [row["line"] for row in json.loads(done.stdout)] == [2, 4]
    assert "line 3" in done.stderr


def test_a_task_that_raises_keeps_its_earlier_rows(tmp_path, monkeypatch):
    def raising(task, infer, paths):
        yield {"path": "good"}
        raise FedmoreError("The next is bad.")

    monkeypatch.setattr(Risk, "predict", raising)
    row, unusable = predict(untrained(task="risk", columns="age"), [tmp_path])
    assert (row, unusable.reason) == ({"path": "good"}, "The next is bad.")


@pytest.mark.parametrize(
    ("place", "named"),
    [({}, "The first is"), ({"path": "b"}, "The first, b, is"), ({"line": 3}, ", line 3, is")],
)
def test_a_row_with_a_problem_needs_no_other_key(capsys, place, named):
    with pytest.raises(FedmoreError, match=f"{named} too dark"):
        say_predictions([{"score": 0.5}, {**place, "problem": "too dark"}], False, as_csv=True)
    header, first, second = capsys.readouterr().out.splitlines()
    assert header.split(",") == ["score", *place, "problem"]
    assert (first.split(",")[0], second.split(",")[-1]) == ("0.5", "too dark")
