import random
import statistics
import time
from collections.abc import Callable, Mapping

import torch

_WARM_UP = 3
_FEWEST_TURNS = 15
_SECONDS = 15


def median_times(
    calls: Mapping[str, Callable[[], object]], device: torch.device | None = None
) -> dict[str, float]:
    """The calls take turns in a changing order, so that all meet the same machine and caches."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    order = random.Random(0)
    while min(map(len, times.values())) < _FEWEST_TURNS or sum(map(sum, times.values())) < _SECONDS:
        for name, call in order.sample(list(calls.items()), len(calls)):
            began = time.perf_counter()
            call()
            if device and device.type == "cuda":
                torch.cuda.synchronize(device)
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(seconds[_WARM_UP:]) for name, seconds in times.items()}
