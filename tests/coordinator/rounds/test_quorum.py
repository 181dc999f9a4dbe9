import pytest

from coordinator.rounds.quorum import holds_enough, largest_group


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


def test_a_group_holds_a_tenth_of_the_samples_however_they_were_rounded():
    # Two sites of 8 beside one of 142 hold a tenth. Beside one of 147 they do not.
    assert holds_enough("ab", {"a": 10, "b": 10, "c": 140})
    assert not holds_enough("ab", {"a": 10, "b": 10, "c": 145})
    assert holds_enough("ab", {"a": 0, "b": 0})
