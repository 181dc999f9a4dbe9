"""Calibration, and telling an image from those that a model knows."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from tasks.nn.calibration import UNCALIBRATED, calibrated, fit_calibration
from tasks.nn.novelty import caution_for, distance, moments, no_moments, texture


def textured(seed, blur):
    image = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(96, 96)), blur)
    return torch.from_numpy(image / image.std())


@pytest.mark.parametrize(("offset", "with_offset"), [(0, False), (-2, True)])
def test_the_line_that_made_the_outcomes_is_found(offset, with_offset):
    generator = torch.Generator().manual_seed(0)
    logits = 6 * torch.randn(20_000, generator=generator)
    outcomes = torch.bernoulli((0.4 * logits + offset).sigmoid(), generator=generator)
    line = fit_calibration(logits, outcomes, with_offset=with_offset)
    assert line.tolist() == pytest.approx([0.4, offset], abs=0.05)


def test_eighteen_right_of_eighteen_is_not_certainty():
    logits = torch.tensor([12.0, -12.0] * 9)
    line = fit_calibration(logits, logits > 0, with_offset=False)
    assert calibrated(logits, line).sigmoid().max() == pytest.approx(18.5 / 19, abs=0.005)


def test_no_data_changes_nothing_and_wrong_answers_change_no_ranking():
    nothing, logits = torch.zeros(0), torch.tensor([3.0, -3.0] * 20)
    assert tuple(fit_calibration(nothing, nothing, with_offset=True)) == UNCALIBRATED
    assert fit_calibration(logits, logits < 0, with_offset=True)[0] > 0


def test_the_sites_moments_average_to_the_pooled_ones():
    found = torch.stack([texture(textured(seed, 1 + seed % 3)) for seed in range(12)])
    assert torch.allclose(moments(found[:3]) / 4 + moments(found[3:]) * 3 / 4, moments(found))


def test_only_another_kind_of_image_has_a_caution():
    known = moments(torch.stack([texture(textured(seed, 2)) for seed in range(30)]))
    assert not any(caution_for(texture(textured(seed, 2)), known) for seed in range(30, 60))
    for other in (textured(0, 0), textured(0, 6), textured(0, 2) ** 3 / 4, torch.zeros(96, 96)):
        assert "unlike" in caution_for(texture(other), known)
    assert distance(texture(textured(0, 0)), no_moments()) == 0


def test_what_lies_outside_the_field_does_not_count():
    field = torch.zeros(96, 96, dtype=torch.bool)
    field[:, :61] = True
    dark, bright = (texture(textured(0, 2).where(field, shade), field) for shade in (-3, 3))
    assert torch.allclose(dark, bright, atol=1e-4)
