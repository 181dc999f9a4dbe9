"""An opened aggregate against the exact weighted mean."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fedmore.errors import RefusalError
from fedmore.protocol.limits import MAX_SITES
from site_agent.seal.layout import STATISTICS, Layout, OutOfRangeError
from site_agent.seal.receipt import Kind
from site_agent.seal.sealer import BLOCK
from site_agent.seal.tickets import Group, Member
from tests.support.plain import bits, largest_difference, weighted_mean
from tests.support.sealing import SUBJECT, add, draft, open_sum, seal_together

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


def mean_of(key, layout, models, counts, order=2, subject=SUBJECT, parent=None):
    def scales(model):
        return parent and layout.scales(model, parent, bytes(len(layout.slots)))

    each = enumerate(zip(models, counts, strict=True))
    drafts = [draft(key, layout, m, f"s{i}", n, order, subject, scales(m)) for i, (m, n) in each]
    return open_sum(key, layout, add(seal_together(drafts)), order, subject)


def test_a_mean_that_can_be_checked_on_paper(key):
    models = [{"weight": torch.tensor([row])} for row in ([1.0, -2.0], [5.0, 6.0])]
    opened = mean_of(key, Layout.of(nn.Linear(2, 1, bias=False), 8), models, [3, 1])
    assert opened["weight"].tolist() == [[2.0, 0.0]]


@given(st.lists(st.integers(1, 10**6), min_size=2, max_size=10), st.integers(1, 4))
def test_any_sites_and_order(key, counts, order):
    models = [random_weights(count) for count in counts]
    exact = weighted_mean(models, counts)
    for name, value in mean_of(key, Layout.of(MODEL, 8), models, counts, order).items():
        assert value.dtype == models[0][name].dtype
        scale = exact[name].clamp(min=1) if name.endswith(("_var", "_tracked")) else 1
        assert ((value - exact[name]).abs() <= 1e-6 * scale).all(), name


@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize("size", [BLOCK - 1, BLOCK, BLOCK + 1, 4 * BLOCK + 1])
def test_sizes_around_a_block(key, size, order):
    models = [{"weight": torch.linspace(-end, end, size)[None]} for end in (1, 8)]
    opened = mean_of(key, Layout.of(nn.Linear(size, 1, bias=False), 8), models, [2, 5], order)
    assert largest_difference(opened, weighted_mean(models, [2, 5])) < 1e-6


def test_the_most_sites_at_the_bound_do_not_overflow(key):
    """Without their million pairwise masks, which cancel."""
    layout, model = Layout.of(nn.Linear(2, 1, bias=False), 8), {"weight": torch.tensor([[8.0, -8]])}
    sites = [f"s{number}" for number in range(MAX_SITES)]
    members = (Member(site=s, samples=1, min_sites=2, public_key="", scales="01") for s in sites)
    group = Group("all", tuple(members), {})
    updates = [draft(key, layout, model, site, 1, 4).attempt().seal(group) for site in sites]
    assert largest_difference(open_sum(key, layout, add(updates), 4), model) < 4e-6


def test_statistics_keep_their_digits_from_the_smallest_squares_to_the_largest(key):
    values = torch.DoubleTensor([1.1e-14, -0.3, 2026.123456789**2, 1e22])
    models = [{STATISTICS: values}, {STATISTICS: values * 3}]
    opened = mean_of(key, Layout(()).with_statistics(4), models, [1, 6])
    assert torch.allclose(opened[STATISTICS], values * 19 / 7, rtol=1e-14, atol=0)


@pytest.mark.parametrize("value", [8.001, -9, float("nan"), float("inf")])
def test_a_weight_out_of_range_is_refused_before_there_is_a_ticket(key, value):
    weights = random_weights(0)
    weights["0.bias"][2] = value
    with pytest.raises(OutOfRangeError, match=r"0\.bias"):
        draft(key, Layout.of(MODEL, 8), weights, "north")


def test_each_tensors_bound_has_room_above_its_parent(key):
    layout = Layout.of(nn.Linear(1, 1), 8)
    parent = {"weight": torch.tensor([[34.0]]), "bias": torch.tensor([0.1])}
    bounds = [s.coding.bound for s in layout.scaled(layout.scales(parent, parent, b"\0\0")).slots]
    assert bounds == [128, 8]
    models = [parent | {"weight": torch.tensor([[value]])} for value in (100.0, 20.0)]
    assert mean_of(key, layout, models, [1, 1], parent=parent)["weight"].item() == 60
    with pytest.raises(OutOfRangeError, match="bias"):
        mean_of(key, layout, [parent | {"bias": torch.tensor([9.0])}] * 2, [1, 1], parent=parent)


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_a_parameter_takes_four_bytes_at_any_order(key, order):
    model = nn.Linear(11, 100)
    drafts = [draft(key, Layout.of(model, 8), model.state_dict(), s, order=order) for s in "ab"]
    assert seal_together(drafts)[0].words.nbytes == 1200 * 4


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head, self.tied = nn.Linear(9, 9), nn.Linear(2, 2), nn.Linear(2, 2)
        self.tied.weight = self.head.weight
        self.body.requires_grad_(False)
        self.register_buffer("hashes", torch.tensor([2**62 + 1, -7]))
        self.register_buffer("flags", torch.tensor([True, False, True]))
        self.register_buffer("mask", torch.tensor([0, -torch.inf, torch.nan], dtype=torch.half))
        self.register_buffer("turn", torch.tensor([1 + 2j]))
        self.register_buffer("nothing", torch.zeros(0))
        self.register_buffer("steps", torch.tensor(0))


def test_a_first_model_is_carried_bit_for_bit_even_in_a_sum(key):
    model, subject = Odd(), SUBJECT.model_copy(update={"kind": Kind.STATISTICS})
    opened = mean_of(
        key, Layout.of(model, 8).exact(), [model.state_dict()] * 3, [1, 2, 4], 3, subject
    )
    assert bits(opened) == bits(model.state_dict())


def test_an_update_holds_what_is_trained_or_what_any_site_has_changed_and_tied_weights_once(key):
    layout, parent = Layout.of(model := Odd(), 8), model.state_dict()
    opened = mean_of(
        key, layout, [parent, parent | {"steps": torch.tensor(8)}], [3, 1], parent=parent
    )
    assert opened.keys() == {"head.weight", "head.bias", "tied.weight", "tied.bias", "steps"}
    assert opened["steps"].item() == 2
    assert torch.equal(opened["tied.weight"], opened["head.weight"])
    assert layout.scaled(layout.scales(parent, parent, bytes(len(layout.slots)))).word_count == 8
    assert layout.scales(parent, parent, bytes([1] * len(layout.slots))).count(0) == 0


def test_a_complex_parameter_is_refused():
    with pytest.raises(RefusalError, match="parameter weight is complex"):
        Layout.of(nn.Linear(2, 2, dtype=torch.complex64), 8)
