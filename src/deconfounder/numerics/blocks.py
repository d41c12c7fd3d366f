"""Map a function over blocks of work, on all cores."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (scipy has its own BLAS, which must be loaded to be limited)
from threadpoolctl import ThreadpoolController

Block = TypeVar("Block")
Value = TypeVar("Value")

_THREAD_NAME = "deconfounder"


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread: on small matrices its threads cost more than they save."""
    if threading.current_thread().name.startswith(_THREAD_NAME):
        yield
    else:
        with _controller().limit(limits=1, user_api="blas"):
            yield


def worker_count() -> int:
    """The cores that this process may use, or ``OMP_NUM_THREADS`` if that is fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores or 1, int(limit) if limit.isdigit() else 64))


@cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """Kept, since iterative fits map thousands of times. A forked process needs its own."""
    return ThreadPoolExecutor(workers, _THREAD_NAME)


def each_block(function: Callable[[Block], Value], blocks: Sequence[Block]) -> Iterator[Value]:
    """``function`` of each block, in order. The answer never depends on the number of threads."""
    workers = min(worker_count(), len(blocks))
    if workers < 2 or threading.current_thread().name.startswith(_THREAD_NAME):
        yield from map(function, blocks)
    else:
        with serial_blas():
            yield from _pool(workers, os.getpid()).map(function, blocks)


def map_blocks(function: Callable[[Block], Value], blocks: Sequence[Block]) -> list[Value]:
    return list(each_block(function, blocks))


def spans(count: int, width: int, budget: int = 1 << 20) -> list[slice]:
    """Cut ``count`` items of ``width`` numbers each into blocks of about ``budget`` numbers."""
    step = max(1, budget // max(width, 1))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def sum_over_rows(function: Callable[[slice], Sequence[Any]], n_rows: int, width: int) -> list[Any]:
    """The totals of the terms that ``function`` gives for each span of rows.

    A span's temporary arrays stay in the cache. Those of a whole table would each cost more to
    allocate than to fill.
    """
    parts = map_blocks(function, spans(n_rows, width, 1 << 17))
    return [sum(terms) for terms in zip(*parts, strict=True)]


def blas_for(n_columns: int) -> AbstractContextManager[None]:
    """Serial BLAS for work on matrices of this size, unless they are large enough for threads."""
    return serial_blas() if n_columns <= 500 else nullcontext()
