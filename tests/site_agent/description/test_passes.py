"""A description's sums, added in clear."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedmore.protocol.description import OTHER
from fedmore.protocol.messages import DESCRIBING_SUMS
from site_agent.description.passes import Passes
from site_agent.seal.receipt import Thresholds
from tasks.measurements import Categorical, Measurements
from tasks.registry import load_task
from tasks.synthetic import write_synthetic_data

EXACT = Thresholds(min_samples=1, min_cell=1, exact=True)
USUAL = Thresholds(min_samples=10, min_cell=3, exact=False)


def described(sites, rules=EXACT, patients=None):
    """The figures, and each site's oddities."""
    each = []
    for found in sites:
        if isinstance(found, dict):
            found = Measurements(found, ("label",) * ("label" in found), ("1",))
        first = next(iter(found.columns.values()))
        names = patients or list(map(str, range(len(getattr(first, "codes", first)))))
        each.append(Passes(found, names, rules))
    sums = []
    for _ in range(DESCRIBING_SUMS):
        parts = [site.sums(sums) for site in each]
        sums.append({name: sum(part[name] for part in parts) for name in parts[0]})
    oddities = {(n, o.column, o.reason) for n, site in enumerate(each) for o in site.oddities(sums)}
    return each[0].figures(sums, rules), oddities


def hospital(seed, rows=300, **changes):
    random = np.random.default_rng(seed)
    age, sex = random.normal(55 + 2 * seed, 10, rows), (random.random(rows) < 0.5).astype(int)
    sodium, crp = random.normal(140, 4, rows), random.lognormal(2, 1, rows)
    label = random.logistic(size=rows) < (age - 58) / 10 + 1.5 * sex - 0.7 + np.log(crp) - 2
    columns = {"label": label.astype(int), "age": age, "sodium": sodium, "crp": crp, "sex": sex}
    columns |= {name: change(columns[name]) for name, change in changes.items()}
    return columns | {name: Categorical(("0", "1"), columns[name]) for name in ("label", "sex")}


@given(st.lists(st.floats(-1e8, 1e8).filter(lambda x: not 0 < abs(x) < 1e-8), min_size=40))
def test_quantiles_are_the_pooled_ones_to_three_digits(values):
    values = np.array(values)
    figures = described([{"x": values[n::2]} for n in range(2)])[0].columns["x"]
    expected = np.quantile(values, [0.05, 0.25, 0.5, 0.75, 0.95], method="inverted_cdf")
    assert list(figures.quantiles.values()) == pytest.approx(expected, rel=0.00501)
    assert figures.mean == pytest.approx(values.mean(), abs=1e-6)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, set()),
        ({"crp": lambda x: x / 10}, {("crp", "scale")}),
        ({"crp": lambda x: x * 10}, {("crp", "scale")}),
        ({"age": lambda x: x * 12}, {("age", "scale")}),
        ({"sodium": lambda x: x + 10}, {("sodium", "shift")}),
        ({"sodium": lambda x: x * 0}, {("sodium", "shift")}),
        ({"sex": lambda x: 1 - x}, {("sex", "sign")}),
        ({"label": lambda x: 1 - x}, {("label", "sign")}),
    ],
)
@pytest.mark.parametrize("rows", [300, 5000])
def test_only_the_site_at_fault_disagrees_even_if_it_is_the_largest(change, expected, rows):
    sites = [hospital(0), hospital(1, rows, **change), hospital(2)]
    assert described(sites)[1] == {(1, *oddity) for oddity in expected}


def test_of_two_sites_that_differ_both_are_told():
    found = described([hospital(0), hospital(1, age=lambda x: x * 12)])[1]
    assert found == {(0, "age", "scale"), (1, "age", "scale")}


def test_nothing_is_said_of_a_few_patients():
    few, rare = np.r_[np.arange(9), np.full(51, np.nan)], np.r_[77, np.zeros(59)]
    values = ["a"] * 30 + ["b"] * 28 + ["guessed", ""]

    def with_listed(*listed):
        site = {"few": few, "rare": rare, "x": np.arange(60.0)}
        return described([site | {"c": Categorical.of(listed, values)}], USUAL)[0].columns

    columns = with_listed("a", "b", "guessed")
    assert columns == with_listed("a", "b")
    assert (columns["few"].mean, columns["few"].missing, columns["rare"].mean) == (None, 1, 0)
    assert list(columns["x"].quantiles) == ["25", "50", "75"]
    assert (OTHER not in columns["c"].categories, columns["c"].missing) == (True, 0)


def test_a_patient_with_many_rows_counts_once():
    patients = ["one"] * 12 + ["two", "three"]
    figures, _ = described([{"x": np.r_[np.full(12, 9.0), 0, 3]}], patients=patients)
    assert (figures.patients, figures.columns["x"].mean) == (3, 4)


@pytest.mark.parametrize(
    ("name", "column", "expected"), [("angiography", "width", 256), ("ct", "frames", 1)]
)
def test_images_are_described_by_their_files(tmp_path, name, column, expected):
    write_synthetic_data(task := load_task({"task": name}), tmp_path, 6, seed=0)
    figures, _ = described([task.measure(task.scan(tmp_path).records)])
    assert figures.columns[column].mean == expected
    assert figures.columns["contrast"].mean > 0
    assert figures.columns["pixel_mm"].missing == (name == "angiography")
