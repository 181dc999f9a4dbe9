"""The chapter's equations, hit rules and FROC, against cases worked on paper."""

import math

import numpy as np
import pytest
import torch

from fedmore.totals import DetectionTotals, pool
from tasks.dbt.detection import hits
from tasks.dbt.detection.findings import find_modes, mean_shift
from tasks.dbt.formulas import HALF_PEAK_WIDTH, cross_correlation, dice_loss, heat, jaccard_loss


def test_heat_falls_as_equation_4_1_has_it():
    centre, size = torch.tensor([5.0, 20, 30]), torch.tensor([4.0, 10, 20])
    points = torch.tensor([[5.0, 20, 30], [5, 25, 30], [6, 21, 32], [5, 20, 30 + 0.5473 * 20]])
    # 25 / 10; then 1 / 1.6 + 1 / 10 + 4 / 40; and 0.05 lies 1.09 half widths out.
    expected = [1, math.exp(-2.5), math.exp(-0.825), 0.05]
    assert heat(points, centre, size).tolist() == pytest.approx(expected, rel=1e-3)


def test_jaccard_and_dice_are_equations_4_2_and_4_3():
    target, predicted = torch.tensor([1, 0.5, 0]), torch.tensor([0.5, 0.5, 0.5])
    # The products come to 0.75, and the squares to 1.25 and 0.75.
    assert jaccard_loss(predicted, target).item() == pytest.approx(1 - 0.75 / 1.25, abs=1e-5)
    assert dice_loss(predicted, target).item() == pytest.approx(1 - 1.5 / 2, abs=1e-5)
    assert jaccard_loss(target, target).item() == pytest.approx(0, abs=1e-5)


def test_cross_correlation_is_equation_4_4():
    template = torch.tensor([[1.0, 2], [3, 4]])
    slices = torch.tensor(
        [[[1.0, 3], [2, 4]], [[12, 14], [16, 18]], [[4, 3], [2, 1]], [[7, 7]] * 2]
    )
    # Less their means: (-1.5, -0.5, 0.5, 1.5) and (-1.5, 0.5, -0.5, 1.5), which give 4 / 5.
    found = cross_correlation(template, slices).flatten().tolist()
    assert found == pytest.approx([0.8, 1, -1, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("offset", "by_strict", "by_dbtex"),
    [
        ((3, 15, -20), True, True),
        ((0, 15.5, 0), False, True),
        ((3.5, 0, 0), False, True),
        ((10, 60, 80), False, True),
        ((0, 60, 81), False, False),
        ((10.5, 0, 0), False, False),
    ],
)
def test_both_hit_rules_include_their_limits(offset, by_strict, by_dbtex):
    mass, offsets = np.array([[[20.0, 500, 500], [6, 30, 40]]]), np.array([offset])
    assert hits.strict(offsets, mass, 40).tolist() == [by_strict]
    assert hits.dbtex(offsets, mass, 40).tolist() == [by_dbtex]


def test_dbtex_reaches_half_the_diagonal_of_a_large_box():
    mass = np.array([[[20.0, 500, 500], [6, 300, 400]]] * 2)
    assert hits.dbtex(np.array([[0, 250, 0], [0, 251, 0]]), mass, 40).tolist() == [True, False]


def test_a_finding_goes_to_the_nearest_mass_and_a_second_hit_counts_neither_way():
    masses = np.array([[[0.5, 100, 100], [1, 40, 40]], [[0.5, 100, 130], [1, 40, 40]]])
    found = np.array([[[0.5, 100, x], [1, 1, 1]] for x in (112, 101, 400)])
    assert hits.judge(found, [0.4, 0.9, 0.7], masses, 1, hits.strict) == ([0.9], [0.7])


def test_froc_is_read_off_the_pooled_curve():
    volumes = [(2, [0.9, 0.5], [0.7]), (1, [0.3], [0.1]), (0, [], [0.8, 0.3]), (1, [], [])]
    totals = pool(
        DetectionTotals.count(masses, dict.fromkeys(("strict", "dbtex"), (found, false)))
        for masses, found, false in volumes
    )
    metrics = totals.metrics()
    # As the threshold falls: (0, 1/4), (1/4, 1/4), (1/2, 1/4), (1/2, 1/2), (3/4, 3/4), (1, 3/4).
    assert metrics["sensitivity"] == pytest.approx(
        {"0.25": 0.25, "0.5": 0.5, "0.7": 0.7, "1": 0.75, "2": 0.75, "3": 0.75, "4": 0.75}
    )
    assert (metrics["samples"], metrics["masses"]) == (4, 4)
    assert metrics["mean_sensitivity"] == pytest.approx(4.45 / 7)


def test_dbtex_ranks_by_the_volumes_that_have_masses():
    with_mass = DetectionTotals.count(1, {"dbtex": ([0.2], [0.9, 0.8, 0.7])})
    without = DetectionTotals.count(0, {"dbtex": ([], [])})
    metrics = pool([with_mass, without, without]).metrics()
    assert metrics["dbtex_score"] == 0.5
    assert metrics["dbtex_sensitivity"]["1"] == 1


def test_mean_shift_recovers_the_boxes_that_made_a_heat_map():
    voxel = np.array([2.0, 1, 1])
    points = torch.from_numpy((np.moveaxis(np.indices((20, 90, 90)), 0, -1) + 0.5) * voxel)
    boxes = torch.tensor([[[15.0, 30.3, 25], [16, 20, 30]], [[25, 65, 60.7], [16, 18, 18]]])
    response = (heat(points, *boxes[0]) + 0.5 * heat(points, *boxes[1])).float().numpy()
    findings = find_modes(response, voxel * response.shape, HALF_PEAK_WIDTH)
    assert np.array([f.centre for f in findings]) == pytest.approx(boxes[:, 0].numpy(), abs=0.5)
    assert np.array([f.size for f in findings]) == pytest.approx(boxes[:, 1].numpy(), abs=3.5)
    assert findings[0].score > 2 * findings[1].score > 0.5
    climbed = mean_shift(response, voxel, np.array([19.0, 36, 31]))
    assert climbed == pytest.approx(boxes[0, 0].numpy(), abs=1)
