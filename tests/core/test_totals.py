import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics

from fedmore.totals import BinaryTotals, pool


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
