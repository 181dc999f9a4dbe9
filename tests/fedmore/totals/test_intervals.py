import numpy as np
import pytest
from scipy import stats

from fedmore.totals import BinaryTotals, MeanTotals, RegressionTotals, pool
from fedmore.totals.intervals import wilson

RANDOM = np.random.default_rng(0)
TRUE = RANDOM.uniform(1, 2, (30, 2))
PREDICTED = TRUE + RANDOM.normal(0, 0.1, TRUE.shape)


def t_interval(values):
    return pytest.approx(stats.ttest_1samp(values, 0).confidence_interval(), rel=1e-3)


def coverage(intervals, truth):
    return np.mean([low < truth < high for low, high in intervals])


def test_intervals_agree_with_scipy():
    expected = stats.binomtest(81, 263).proportion_ci(method="wilson")
    assert wilson(81 / 263, 263) == pytest.approx(expected)
    right = BinaryTotals.count(np.arange(263) < 81, np.ones(263))
    assert right.intervals()["accuracy"] == pytest.approx(expected)
    for values in (TRUE[:, 0], TRUE[:5, 1]):
        assert MeanTotals.count(dice=values).intervals()["dice"] == t_interval(values)
    intervals = RegressionTotals.count("ab", PREDICTED, TRUE, 0.1).intervals()
    expected = stats.pearsonr(PREDICTED[:, 0], TRUE[:, 0]).confidence_interval()
    assert intervals["pearson/a"] == pytest.approx(expected)
    assert intervals["mean_mape"] == t_interval(100 * np.abs(PREDICTED / TRUE - 1).mean(1))


def test_the_interval_of_auc_covers_the_truth_95_times_in_100():
    random, labels = np.random.default_rng(0), np.arange(120) < 40
    draws = (BinaryTotals.count(random.normal(1.5 * labels), labels) for _ in range(1000))
    found = coverage((totals.intervals()["auc"] for totals in draws), stats.norm.cdf(1.5 / 2**0.5))
    assert found == pytest.approx(0.95, abs=0.02)


def test_with_equal_numbers_of_samples_a_means_interval_is_that_of_the_patients_means():
    scores = TRUE.reshape(12, 5)
    totals = pool(MeanTotals.count(dice=patient).of_one_patient() for patient in scores)
    assert (totals.samples, totals.patients) == (60, 12)
    assert totals.intervals()["dice"] == t_interval(scores.mean(1))


@pytest.mark.parametrize("likeness", [0.1, 0.8])
def test_intervals_cover_the_truth_when_a_patients_samples_are_alike(likeness):
    random, by_patient, by_sample = np.random.default_rng(0), [], []
    for _ in range(300):
        parts = []
        for label in np.arange(50) % 2:
            noise = random.normal(size=random.integers(2, 15))
            logits = 1.5 * label - 0.75 + likeness**0.5 * random.normal()
            parts.append(
                BinaryTotals.count(logits + (1 - likeness) ** 0.5 * noise, 0 * noise + label)
            )
        by_patient.append(pool(part.of_one_patient() for part in parts).intervals())
        by_sample.append(pool(parts).intervals())
    for name, truth in {
        "auc": stats.norm.cdf(1.5 / 2**0.5),
        "accuracy": stats.norm.cdf(0.75),
    }.items():
        assert coverage((found[name] for found in by_patient), truth) == pytest.approx(
            0.95, abs=0.04
        )
        assert likeness < 0.5 or coverage((found[name] for found in by_sample), truth) < 0.75
