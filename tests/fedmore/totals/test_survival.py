"""The C-index and Kaplan-Meier curves from bins, against exact ones."""

from itertools import pairwise

import numpy as np
import pytest
from statsmodels.duration.survfunc import SurvfuncRight

from fedmore.totals import NumberTotals, SurvivalTotals, pool


def cohort(rows, seed=0, unit=1):
    random = np.random.default_rng(seed)
    scores = random.normal(size=rows)
    times, ends = random.exponential(np.exp(-scores)), random.uniform(0, 3, rows)
    return scores, unit * np.minimum(times, ends), times <= ends


def harrell(scores, times, events):
    pairs = (times[:, None] < times) & events[:, None]
    return (scores[:, None] > scores)[pairs].mean()


@pytest.mark.parametrize("unit", [0.01, 1, 3650])
def test_pairs_are_formed_across_sites_in_any_unit_of_time(unit):
    arrays = cohort(1500, unit=unit)
    parts = (SurvivalTotals.count(*(a[n::3] for a in arrays), arrays[1].mean()) for n in range(3))
    assert pool(parts).metrics()["c_index"] == pytest.approx(harrell(*arrays), abs=0.002)


def test_the_interval_is_as_wide_as_the_index_varies():
    each = [SurvivalTotals.count(*cohort(300, seed), 0.7) for seed in range(60)]
    halves = [np.diff(totals.intervals()["c_index"])[0] / 2 for totals in each]
    spread = np.std([totals.metrics()["c_index"] for totals in each])
    assert np.mean(halves) == pytest.approx(1.96 * spread, rel=0.2)


def test_a_curve_is_kaplan_meier_s_and_each_step_holds_enough_events():
    scores, times, events = cohort(600)
    (curve,) = SurvivalTotals.count(scores, times, events, times.mean()).figures(10).curves
    exact, steps = SurvfuncRight(times, events), curve.lines["all"][2::2]
    for time, share in steps:
        assert share == pytest.approx(exact.surv_prob[exact.surv_times <= time][-1], abs=0.005)
    for before, after in pairwise([0, *(time for time, _ in steps)]):
        assert events[(times > before) & (times <= after)].sum() >= 10
    assert curve.lines["lowest third"][-1][1] > curve.lines["highest third"][-1][1]


def test_one_patient_s_many_events_make_no_curve():
    totals = SurvivalTotals.count(*cohort(100), 1).of_one_patient()
    assert (totals.patients, totals.figures(10).curves) == (1, [])


def test_a_numeric_outcome_s_scores():
    totals = NumberTotals.count([1, 2], [1, 4]) + NumberTotals.count([-1], [-2])
    expected = {"r2": 1 - 5 / 18, "rmse": (5 / 3) ** 0.5, "mae": 1, "loss": 5 / 3, "samples": 3}
    assert totals.metrics() == pytest.approx(expected)
