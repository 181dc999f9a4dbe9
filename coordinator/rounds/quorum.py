"""Which sites can make an aggregate that every site will open."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import TypeVar

Key = TypeVar("Key")


def largest_group(minimums: Mapping[str, int], quorum: int) -> list[str]:
    """The most of these sites that meet the quorum and each member's own minimum; or none."""
    group = sorted(minimums, key=minimums.__getitem__)
    while group and minimums[group[-1]] > len(group):
        group.pop()
    return sorted(group) if len(group) >= quorum else []


def in_agreement(values: Mapping[Key, Hashable]) -> list[Key]:
    """Those that say what most say. One site that is at odds cannot spoil a sum."""
    groups = defaultdict(list)
    for key, value in sorted(values.items(), key=lambda item: str(item[0])):
        groups[value].append(key)
    return max(groups.values(), key=len, default=[])
