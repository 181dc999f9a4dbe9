"""Getting batches ready for a GPU while it works on the one before."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from tasks.base import Tensors


def prefetched(batches: Iterable[Tensors], pin: bool) -> Iterator[Tensors]:
    """One batch ahead, on a thread. A copy from pinned memory need not be waited for."""
    remaining = iter(batches)

    def fetch() -> Tensors | None:
        batch = next(remaining, None)
        return (
            {name: value.pin_memory() for name, value in batch.items()} if batch and pin else batch
        )

    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(fetch)
        while batch := ahead.result():
            ahead = pool.submit(fetch)
            yield batch
