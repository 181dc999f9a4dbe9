"""Preparing many records, on all cores where the task allows it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch

from tasks.base import Task, Tensors
from tasks.catalogue import Record

Progress = Callable[[int, int], object]
"""Takes how many records are done, and how many there are."""

_ROWS_AT_A_TIME = 2048


def prepare_each(
    task: Task[Any],
    records: Sequence[Record],
    progress: Progress | None = None,
    in_earnest: bool = True,
) -> Iterator[Iterable[Tensors]]:
    """Each record's samples, in order. Its error comes when they are read, and stops no other."""
    threads = torch.get_num_threads() if task.independent_records else 1
    later = (_later(task.prepare if in_earnest else task.rehearse, record) for record in records)
    each = _ahead(later, threads) if threads > 1 else later
    for done, samples in enumerate(each, 1):
        yield samples
        if progress:
            progress(done, len(records))


def prepare_in_blocks(task: Task[Any], records: Sequence[Record]) -> Iterator[Tensors]:
    """Nothing, unless the task stacks its records."""
    for start in range(0, len(records), _ROWS_AT_A_TIME):
        if (block := task.prepare_together(records[start : start + _ROWS_AT_A_TIME])) is None:
            return
        yield block


def _later(prepare: Callable[[Record], Iterator[Tensors]], record: Record) -> Iterator[Tensors]:
    yield from prepare(record)


def _ahead(each: Iterable[Iterator[Tensors]], threads: int) -> Iterator[Iterable[Tensors]]:
    """Only one record for each thread is held at a time, since a volume may take a gigabyte."""

    def result(future: Future[list[Tensors]]) -> Iterator[Tensors]:
        yield from future.result()

    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[list[Tensors]]] = deque()
        for samples in each:
            pending.append(pool.submit(list, samples))
            if len(pending) > threads:
                yield result(pending.popleft())
        while pending:
            yield result(pending.popleft())
