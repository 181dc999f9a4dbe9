import numpy as np
import torch

from tasks.nn.variation import as_from_other_scanners, with_borders


def test_each_image_is_varied_in_its_own_way_and_nothing_moves():
    images = torch.zeros(40, 1, 33, 33)
    images[..., 9:12, 20:23] = -3
    varied = as_from_other_scanners(images.clone(), np.random.default_rng(0))
    places = np.array(np.unravel_index(varied.flatten(1).argmin(1).numpy(), (33, 33)))
    assert (abs(places.T - [10, 21]) <= 1).all()
    noise = varied[..., 20:, :].flatten(1).std(1)
    assert noise.min() < 0.01 < 0.14 < noise.max() < 0.22


def test_borders_hide_only_the_edges_of_some_images():
    bordered = with_borders(torch.ones(200, 1, 70, 70), np.random.default_rng(0), 0, share=0.3)
    assert bordered[..., 10:60, 10:60].all()
    assert 45 < (~bordered.flatten(1).all(1)).sum() < 75
