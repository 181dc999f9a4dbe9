import pytest

from coordinator.rounds.quorum import largest_group


@pytest.mark.parametrize(
    ("minimums", "quorum", "group"),
    [
        ({"a": 3, "b": 3, "c": 3}, 3, "abc"),
        ({"a": 2, "b": 2}, 3, ""),
        ({"a": 2, "b": 3}, 2, ""),
        ({"a": 2, "b": 2, "c": 4}, 2, "ab"),
        ({"a": 2, "b": 3, "c": 4}, 2, ""),
    ],
)
def test_a_group_meets_the_quorum_and_each_minimum(minimums, quorum, group):
    assert largest_group(minimums, quorum) == list(group)
