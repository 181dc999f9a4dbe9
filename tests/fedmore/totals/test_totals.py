import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn import metrics

from fedmore.totals import BinaryTotals, ClassTotals, MeanTotals, RegressionTotals, RiskTotals, pool


def test_auc_comes_from_pooled_histograms_not_from_a_mean():
    # Each site ranks its own two perfectly. Together, one pair in four is out of order.
    sites = [BinaryTotals.count([-2, -1], [0, 1]), BinaryTotals.count([1, 2], [0, 1])]
    assert [site.metrics()["auc"] for site in sites] == [1, 1]
    assert pool(sites).metrics()["auc"] == 0.75


@given(st.integers(0, 2**32))
def test_pooled_metrics_match_scikit_learn(seed):
    random = np.random.default_rng(seed)
    targets = random.integers(2, size=600)
    logits = random.normal(2 * targets - 1, 2)
    parts = [slice(0, 20), slice(20, 450), slice(450, None)]
    found = pool(BinaryTotals.count(logits[part], targets[part]) for part in parts).metrics()
    assert found["samples"] == 600
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(targets, logits > 0))
    assert found["sensitivity"] == pytest.approx(metrics.recall_score(targets, logits > 0))
    assert found["loss"] == pytest.approx(metrics.log_loss(targets, expit(logits)))
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(targets, logits), abs=2e-3)


def test_a_metric_that_one_class_cannot_define_is_left_out():
    assert not {"auc", "specificity"} & BinaryTotals.count([3, -1], [1, 1]).metrics().keys()


def test_calibration_worked_on_paper():
    low, high = expit(-1.05), expit(1.05)
    found = pool(
        [RiskTotals.count([-1.05] * 4, [0, 0, 0, 1]), RiskTotals.count([1.05] * 2, [1, 1])]
    )
    found = found.metrics()
    assert found["band_observed"] == {"20-30%": 0.25, "70-80%": 1}
    assert found["band_predicted"] == pytest.approx({"20-30%": low, "70-80%": high})
    assert found["brier"] == pytest.approx((5 * low**2 + high**2) / 6)
    assert found["calibration_error"] == pytest.approx((4 * low - 1 + 2 - 2 * high) / 6)
    assert found["observed_to_expected"] == pytest.approx(3 / (4 * low + 2 * high))


def test_pooled_class_metrics_match_scikit_learn():
    random = np.random.default_rng(0)
    truth = random.integers(3, size=90)
    logits = random.normal(np.eye(3)[truth])
    found = pool(ClassTotals.count("abc", logits[i::4], truth[i::4]) for i in range(4)).metrics()
    assert found["confusion"] == metrics.confusion_matrix(truth, logits.argmax(1)).tolist()
    assert found["loss"] == pytest.approx(metrics.log_loss(truth, softmax(logits, 1)))
    expected = metrics.precision_recall_fscore_support(truth, logits.argmax(1))
    for name, values in zip(("precision", "recall", "f1"), expected, strict=False):
        assert list(found[name].values()) == pytest.approx(values)


def test_pooled_regression_metrics_match_numpy_and_skip_what_is_constant():
    random = np.random.default_rng(0)
    true = np.column_stack([np.sort(random.uniform(1, 9, 50)), np.full(50, 0.1)])
    guess = true * random.lognormal(0, 0.2, true.shape)
    parts = (RegressionTotals.count("xy", guess[s], true[s], 0) for s in (slice(9), slice(9, 50)))
    found = pool(parts).metrics()
    assert found["pearson"] == pytest.approx({"x": np.corrcoef(guess[:, 0], true[:, 0])[0, 1]})
    assert list(found["mape"].values()) == pytest.approx(100 * abs(guess / true - 1).mean(0))


def test_totals_of_different_things_do_not_add():
    with pytest.raises(ValueError, match="different things"):
        pool([BinaryTotals.count([1], [1]), RiskTotals.count([1], [1])])


def test_a_score_says_which_way_is_better_or_has_no_direction():
    lower = ["loss", "mse", "val_rmse", "mae_mm", "hd95", "surface_distance", "asd", "ece", "fpr"]
    higher = ["dice", "auc", "mean_sensitivity", "map", "adhd_recall"]
    scores = {name: [1.0] for name in [*lower, *higher, "gap", "fit", "error_free", "unknown"]}
    totals = MeanTotals.count(
        **scores, lower_is_better=["gap"], higher_is_better=["fit", "error_free"]
    )
    assert totals.figures().ranking.better == {
        **dict.fromkeys([*lower, "gap"], "lower"),
        **dict.fromkeys([*higher, "fit", "error_free"], "higher"),
    }


def test_a_score_may_be_undefined_and_have_a_value_for_each_class():
    dice = [[0.2, np.nan], [0.4, 0.8], [np.nan, np.nan], [0.6, 1.0]]
    found = MeanTotals.count(dice=dice, hd=[1, np.inf, 3, 5], classes=["liver", "tumour"]).metrics()
    assert found["dice"] == pytest.approx((0.2 + 0.6 + 0.8) / 3)
    assert found["dice_by_class"] == pytest.approx({"liver": 0.4, "tumour": 0.9})
    assert (found["hd"], found["samples"]) == (3, 4)
    assert found["samples_scored"] == {"dice": 3, "dice/liver": 3, "dice/tumour": 2, "hd": 3}


def test_a_batchs_mean_is_not_counted_as_one_sample():
    with pytest.raises(TypeError, match="dice is one number"):
        MeanTotals.count(dice=0.7)


@pytest.mark.parametrize(("centre", "spread"), [(0, 0.001), (-0.5, 0.1), (-3, 0.5), (0, 30)])
def test_auc_is_close_however_narrow_or_wide_the_logits(centre, spread):
    random = np.random.default_rng(0)
    for _ in range(20):
        targets = np.arange(150) % 3 == 0
        logits = centre + spread * random.normal(targets)
        found = BinaryTotals.count(logits, targets).metrics()["auc"]
        assert found == pytest.approx(metrics.roc_auc_score(targets, logits), abs=1.5e-3)
