"""Cells that are not measurements, and the threshold."""

import re
import shlex

import numpy as np
import pytest
import torch

from fedmore.cli.options import as_options, job_values
from fedmore.errors import FedmoreError
from fedmore.protocol.offers import Column
from fedmore.totals import RiskTotals, pool
from tasks.catalogue import Unusable
from tasks.registry import load_task, resolve_settings
from tests.support.plain import bits
from tests.support.tables import cohort, scanned, write


def with_cells(name, cell, every=10, **more):
    columns = cohort(**more)
    columns[name] = [cell if n % every == 3 else value for n, value in enumerate(columns[name])]
    return columns


def arrays(path, **settings):
    task, catalogue = scanned(path, **settings)
    return bits(task.prepare_together(catalogue.records))


def remedy_in(error, setting):
    option = re.search(rf"--set ('{setting}[^']*'|{setting}\S*[^\s.,])", str(error.value))[1]
    values = job_values("risk", None, shlex.split(option))
    return {setting: values[setting]}


@pytest.mark.parametrize(
    ("name", "code", "every"),
    [
        ("lactate", -999, 10),
        ("lactate", -1, 10),
        ("lactate", 99.9, 100),
        ("lactate", 999, 300),
        ("age", 99, 10),
        ("age", -9, 50),
        ("sodium", "9999,0", 10),
        ("sodium", 10**6, 10),
        ("sodium", "#DIV/0!", 10),
        ("sodium", "not done", 10),
    ],
)
def test_a_code_is_refused_until_its_remedy_is_given(tmp_path, name, code, every):
    path = write(tmp_path / "a.csv", with_cells(name, code, every), delimiter=";")
    with pytest.raises(FedmoreError, match="line 5") as error:
        scanned(path)
    clean = write(tmp_path / "b.csv", with_cells(name, "", every))
    assert arrays(path, **remedy_in(error, "missing")) == arrays(clean)


def test_a_cell_can_be_declared_a_measurement(tmp_path):
    with pytest.raises(FedmoreError) as error:
        scanned(path := write(tmp_path / "a.csv", with_cells("lactate", 999)))
    assert scanned(path, **remedy_in(error, "measured"))[1].columns[1].highest == 999
    bounded = write(tmp_path / "b.csv", with_cells("age", "> 89"))
    clean = write(tmp_path / "c.csv", with_cells("age", 90))
    assert arrays(bounded, measured={"age": "> 89:90"}) == arrays(clean)


def test_one_code_can_be_declared_for_all_columns_and_a_wrong_column_is_named(tmp_path):
    path = write(tmp_path / "a.csv", with_cells("age", -1))
    assert arrays(path, missing="-1") == arrays(write(tmp_path / "b.csv", with_cells("age", "")))
    with pytest.raises(FedmoreError, match=r"no column 'agee'.*Did you mean 'age'"):
        scanned(path, missing={"agee": "-1"})


@pytest.mark.parametrize("seed", range(5))
def test_measurements_that_resemble_codes_pass(tmp_path, seed):
    random = np.random.default_rng(seed)
    more = {
        "saturation": (100 - random.geometric(0.3, 300)).clip(70),
        "sedation": random.integers(-5, 5, 300),
        "base_excess": random.normal(2, 2, 300).round(),
        "trend": random.integers(-1, 2, 300),
        "glucose": random.normal(110, 25, 300).round(),
        "fahrenheit": random.normal(98.6, 1, 300).round(1),
    }
    assert set(more) < set(scanned(write(tmp_path / "a.csv", cohort(**more)))[0].settings.columns)


def test_a_stray_full_stop_or_wide_digits_change_nothing(tmp_path):
    columns = cohort(sex=["f", "m", "f"] * 100)
    clean = arrays(write(tmp_path / "a.csv", columns))
    columns["sex"][0] = "f."
    columns["age"][0] = "".join(chr(ord(digit) + 0xFEE0) for digit in str(columns["age"][0]))
    assert arrays(write(tmp_path / "b.csv", columns)) == clean


def test_words_for_one_category_are_one(tmp_path):
    mixed = cohort(diabetes=["yes", "N", "1", "no", "Y", "0"] * 50, sex=["f", "male", "M"] * 100)
    clean = cohort(diabetes=["yes", "no"] * 150, sex=["f", "m", "m"] * 100)
    assert arrays(write(tmp_path / "a.csv", mixed)) == arrays(write(tmp_path / "b.csv", clean))


@pytest.mark.parametrize("values", [[0, 1, 1], ["never", "former", "current"]])
def test_a_code_is_no_category(tmp_path, values):
    with pytest.raises(FedmoreError, match="-999 in smoking"):
        scanned(write(tmp_path / "a.csv", with_cells("smoking", -999, smoking=values * 100)))


def test_a_column_of_mostly_bounds_is_still_a_number(tmp_path):
    egfr = [">60" if n % 3 else "n.b." if n % 30 == 0 else 20 + n % 40 for n in range(300)]
    with pytest.raises(FedmoreError, match=r"measured\.egfr=n\.b\.:NUMBER,>60:NUMBER"):
        scanned(write(tmp_path / "a.csv", cohort(egfr=egfr)))


def test_an_error_cell_is_no_category(tmp_path):
    path = write(tmp_path / "a.csv", with_cells("sex", "#WERT!", sex=["f", "m", "f"] * 100))
    with pytest.raises(FedmoreError, match="line 5: the sex '#WERT!' is a formula's error"):
        scanned(path)


@pytest.mark.parametrize(
    "form",
    [
        "2020-03-{:02}",
        "{}.3.2020",
        "{} Mar 2020",
        "202003{:02}",
        "439{:02}",
        "2020{:02}",
        "16000{:02}000",
    ],
)
def test_dates_are_unused(tmp_path, form):
    seen = [form.format(1 + n % 12) for n in range(300)]
    task, catalogue = scanned(write(tmp_path / "a.csv", cohort(seen=seen)))
    assert (task.settings.columns, catalogue.columns[-1].unused) == (
        ("age", "lactate", "sodium"),
        "dates",
    )


@pytest.mark.parametrize(
    "mirror",
    [
        lambda n, died: ["alive", "dead"][died],
        lambda n, died: "morgue" if died and n % 2 else ["home", "ward"][n % 3 % 2],
        lambda n, died: n % 28 if died else 30 + n,
        lambda n, died: n / 7 if died and n % 3 else "",
    ],
)
def test_a_column_that_mirrors_the_outcome_is_unused_and_not_offered(tmp_path, mirror):
    after = list(map(mirror, range(300), cohort()["label"]))
    task, catalogue = scanned(path := write(tmp_path / "a.csv", cohort(after=after)))
    assert (catalogue.columns[-1].name, catalogue.columns[-1].unused) == (
        "after",
        "mirrors the outcome",
    )
    offered = load_task({"task": "risk"}).make_offer(path, (), 10).columns
    assert tuple(offered) == task.settings.columns == ("age", "lactate", "sodium")
    assert "after" in scanned(path, columns="age,after")[0].settings.columns


def test_each_columns_range_and_missing_share_are_shown(tmp_path):
    path = write(tmp_path / "a.csv", {"age": [40, "", 71, 55], "label": [0, 1, 0, 1]})
    (age,) = scanned(path)[1].columns
    assert (age.name, age.missing_share, age.lowest, age.highest) == ("age", 0.25, 40, 71)


def test_a_sites_codes_are_in_its_offer_and_a_job_cannot_add_any(tmp_path):
    path = write(tmp_path / "a.csv", with_cells("lactate", -999))
    job = load_task({"task": "risk", "columns": "age"})
    with pytest.raises(FedmoreError, match="-999 in lactate"):
        job.scan_offered(path, load_task({"task": "risk"}).make_offer(path, (), 10))
    offer = load_task({"task": "risk", "missing": {"lactate": "-999"}}).make_offer(path, (), 10)
    assert offer.columns["lactate"] == Column(kind="number", missing=("-999",))
    assert len(job.scan_offered(path, offer).records) == 300
    assert job.settings.using_all_of(offer)["missing"] == {"lactate": ["-999"]}
    aimed = resolve_settings(
        {"task": "risk", "columns": "age", "missing": {"age": "57"}, "measured": {"age": "old:1e9"}}
    )
    assert "does not declare '57' missing" in aimed.misfit(offer)
    assert aimed.as_read_by({"patient": "nr"}).keys() == {"task", "columns", "patient"}


def test_predict_refuses_a_row_with_a_code_and_answers_the_others(tmp_path):
    task, catalogue = scanned(write(tmp_path / "a.csv", cohort()))
    means = torch.vmap(task.statistics)(task.prepare_together(catalogue.records)).mean(0)
    task.adopt_statistics(model := task.build_model(), means)
    rows = {"age": [50, 50, "old"], "sodium": [140, 140, 140], "lactate": [2, -999, 2]}
    good, coded, worded = task.predict(
        lambda inputs: task.infer(model, inputs), [write(tmp_path / "b.csv", rows)]
    )
    assert good["risk"] == pytest.approx(np.mean(cohort()["label"]))
    assert (type(coded), type(worded)) == (Unusable, Unusable)
    assert "line 3: the lactate -999 looks like a code" in coded.reason
    rows = {"age": [-1, *range(50, 56)], "sodium": [140] * 7, "lactate": range(4, 11)}
    near, *others = task.predict(lambda x: task.infer(model, x), [write(tmp_path / "c.csv", rows)])
    assert "the age -1 looks like a code" in near.reason
    assert others[0]["caution"].startswith("lactate is about 7 in this table, and 2.")


def test_options_for_odd_headers_work_when_given_back(tmp_path):
    names = ["Drugs (choice=Aspirin)", 'Size, in "cm"', "a.b=c"]
    more = {name: ["Checked", "Unchecked", "a=b"] * 100 for name in names}
    task, _ = scanned(path := write(tmp_path / "a.csv", cohort(**more)))
    words = shlex.split(as_options(task.infer_settings([path])))
    assert len(task.settings.categories) == 3
    assert resolve_settings(job_values("risk", None, words[1::2])) == task.settings


def test_figures_are_at_the_threshold():
    logits, targets = torch.tensor([0.01, 0.03, 0.05, 0.08, 0.3]).logit(), [0, 1, 0, 1, 1]
    totals = pool(RiskTotals.count(logits[n], targets[n], 0.04) for n in (slice(2), slice(2, 5)))
    found = totals.metrics()
    assert [found[n] for n in ("threshold", "sensitivity", "specificity")] == pytest.approx(
        [0.04, 2 / 3, 1 / 2]
    )
    assert totals.without(["negative"]).figures().confusion.counts == [[0, 0], [1, 2]]
