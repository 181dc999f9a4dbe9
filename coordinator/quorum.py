"""Which sites can make an aggregate that every site will open."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import TypeVar

from fedmore.limits import MAX_DILUTION
from fedmore.messages import Ready

Key = TypeVar("Key")


def largest_group(sites: Mapping[str, Ready], quorum: int, total: int = 0) -> list[str]:
    """The most of `sites` that meet the job's quorum and each member's own minimum; or none.

    `total` is the samples of those invited, of which the group must hold enough.
    """
    group = sorted(sites, key=lambda site: sites[site].min_sites)
    while group and sites[group[-1]].min_sites > len(group):
        group.pop()
    samples = sum(sites[site].samples for site in group)
    return sorted(group) if len(group) >= quorum and samples * MAX_DILUTION >= total else []


def in_agreement(values: Mapping[Key, Hashable]) -> list[Key]:
    """Those that say what most say. One site that is at odds cannot spoil a sum."""
    groups = defaultdict(list)
    for key, value in sorted(values.items(), key=lambda item: str(item[0])):
        groups[value].append(key)
    return max(groups.values(), key=len, default=[])
