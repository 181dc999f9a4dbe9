"""Which sites can make an aggregate that every site will open."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from typing import TypeVar

from fedmore.protocol.limits import MAX_DILUTION
from fedmore.protocol.messages import COUNT_STEP

Key = TypeVar("Key")


def largest_group(minimums: Mapping[str, int], quorum: int) -> list[str]:
    """The most of these sites that meet the quorum and each member's own minimum; or none."""
    group = sorted(minimums, key=minimums.__getitem__)
    while group and minimums[group[-1]] > len(group):
        group.pop()
    return sorted(group) if len(group) >= quorum else []


def holds_enough(group: Collection[str], samples: Mapping[str, int]) -> bool:
    """Of the invited sites' samples, however each of those counts was rounded."""
    error = COUNT_STEP // 2
    present = sum(max(samples[site] - error, 1) for site in group)
    absent = sum(count + error for site, count in samples.items() if site not in group)
    return present * MAX_DILUTION >= present + absent


def in_agreement(values: Mapping[Key, Hashable]) -> list[Key]:
    """Those that say what most say. One site that is at odds cannot spoil a sum."""
    groups = defaultdict(list)
    for key, value in sorted(values.items(), key=lambda item: str(item[0])):
        groups[value].append(key)
    return max(groups.values(), key=len, default=[])
