"""An opened aggregate against the exact weighted mean."""

from itertools import combinations

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn

from fedmore.protocol.limits import MAX_SITES
from site_agent.seal.layout import STATISTICS, Layout, OutOfRangeError
from site_agent.seal.sealer import BLOCK, Sealer
from tests.support.plain import largest_difference, weighted_mean
from tests.support.sealing import SUBJECT, add, contribution

MODEL = nn.Sequential(nn.Linear(6, 5), nn.BatchNorm1d(5))


def random_weights(seed):
    random = torch.Generator().manual_seed(seed)
    weights = {
        name: torch.rand(value.shape, generator=random) * 16 - 8
        for name, value in MODEL.state_dict().items()
    }
    weights["1.running_var"] = 10 ** (torch.rand(5, generator=random) * 15 - 4)
    weights["1.num_batches_tracked"] = torch.randint(10**8, 10**9, (), generator=random)
    return weights


def seal_each(sealer, models, counts):
    return [
        sealer.seal(model, subject=SUBJECT, contribution=contribution(f"s{i}", n, sum(counts)))
        for i, (model, n) in enumerate(zip(models, counts, strict=True))
    ]


def check_subset(sealer, updates, models, counts, subset):
    opened = sealer.open(add([updates[i] for i in subset]), subject=SUBJECT)
    exact = weighted_mean([models[i] for i in subset], [counts[i] for i in subset])
    for name, value in opened.items():
        assert value.dtype == models[0][name].dtype
        scale = exact[name].clamp(min=1) if name.endswith(("_var", "_tracked")) else 1
        assert ((value - exact[name]).abs() <= 1e-6 * scale).all(), name


def test_a_mean_that_can_be_checked_on_paper(key):
    sealer = Sealer(key, Layout.of(nn.Linear(2, 1, bias=False), 8), order=2)
    models = [{"weight": torch.tensor([row])} for row in ([1.0, -2.0], [5.0, 6.0])]
    opened = sealer.open(add(seal_each(sealer, models, [3, 1])), subject=SUBJECT)
    assert opened["weight"].tolist() == [[2.0, 0.0]]


@pytest.mark.parametrize(
    "counts", [[7, 1000], [13, 410, 2999], [11, 17, 23, 31, 47, 59, 101, 211, 503, 997]], ids=len
)
def test_every_subset_with_a_tenth_of_the_samples(key, counts):
    sealer = Sealer(key, Layout.of(MODEL, 8), order=2)
    models = [random_weights(seed) for seed in range(len(counts))]
    updates = seal_each(sealer, models, counts)
    for size in range(2, len(counts) + 1):
        for subset in combinations(range(len(counts)), size):
            if 10 * sum(counts[i] for i in subset) >= sum(counts):
                check_subset(sealer, updates, models, counts, subset)


@given(st.lists(st.integers(1, 10**6), min_size=2, max_size=10), st.integers(1, 4), st.data())
def test_any_sites_and_order(key, counts, order, data):
    subset = data.draw(st.sets(st.integers(0, len(counts) - 1), min_size=2))
    assume(10 * sum(counts[i] for i in subset) >= sum(counts))
    sealer = Sealer(key, Layout.of(MODEL, 8), order)
    models = [random_weights(count) for count in counts]
    check_subset(sealer, seal_each(sealer, models, counts), models, counts, subset)


@pytest.mark.parametrize("size", [BLOCK - 1, BLOCK, BLOCK + 1, 4 * BLOCK + 1])
def test_sizes_around_a_block(key, size):
    sealer = Sealer(key, Layout.of(nn.Linear(size, 1, bias=False), 8), order=2)
    models = [{"weight": torch.linspace(-end, end, size)[None]} for end in (1, 8)]
    opened = sealer.open(add(seal_each(sealer, models, [2, 5])), subject=SUBJECT)
    assert largest_difference(opened, weighted_mean(models, [2, 5])) < 1e-6


def test_the_most_sites_at_the_bound_do_not_overflow(key):
    sealer = Sealer(key, Layout.of(nn.Linear(2, 1, bias=False), 8), order=4)
    model = {"weight": torch.tensor([[8.0, -8.0]])}
    updates = seal_each(sealer, [model] * MAX_SITES, [1] * MAX_SITES)
    assert largest_difference(sealer.open(add(updates), subject=SUBJECT), model) < 4e-6


def test_statistics_keep_their_digits_from_the_smallest_squares_to_the_largest(key):
    sealer = Sealer(key, Layout(()).with_statistics(4), order=2)
    values = torch.DoubleTensor([1.1e-14, -0.3, 2026.123456789**2, 1e22])
    models = [{STATISTICS: values}, {STATISTICS: values * 3}]
    opened = sealer.open(add(seal_each(sealer, models, [1, 6])), subject=SUBJECT)
    assert torch.allclose(opened[STATISTICS], values * 19 / 7, rtol=1e-14, atol=0)


@pytest.mark.parametrize("value", [8.001, -9, float("nan"), float("inf")])
def test_a_weight_out_of_range_is_refused(key, value):
    weights = random_weights(0)
    weights["0.bias"][2] = value
    with pytest.raises(OutOfRangeError, match=r"0\.bias"):
        seal_each(Sealer(key, Layout.of(MODEL, 8), order=2), [weights] * 2, [1, 99])


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_a_parameter_takes_four_bytes_a_lane(key, order):
    model = nn.Linear(100, 10)
    (update,) = seal_each(Sealer(key, Layout.of(model, 8), order), [model.state_dict()], [1])
    assert update.words.nbytes == 1010 * 4 * order
