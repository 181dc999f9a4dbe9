import pytest

from coordinator.quorum import largest_group
from fedmore.messages import Ready


def sites(**minimums):
    return {name: Ready(samples=10, min_sites=n, synthetic=False) for name, n in minimums.items()}


@pytest.mark.parametrize(
    ("present", "quorum", "total", "group"),
    [
        (sites(a=3, b=3, c=3), 3, 30, "abc"),
        (sites(a=2, b=2), 3, 30, ""),
        (sites(a=2, b=3), 2, 30, ""),
        (sites(a=2, b=2, c=4), 2, 30, "ab"),
        (sites(a=2, b=3, c=4), 2, 30, ""),
        (sites(a=2, b=2), 2, 200, "ab"),
        (sites(a=2, b=2), 2, 201, ""),
    ],
)
def test_a_group_meets_the_quorum_each_minimum_and_a_tenth(present, quorum, total, group):
    assert largest_group(present, quorum, total) == list(group)
