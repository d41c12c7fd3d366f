"""Run block functions on a Dask cluster, which is given the blocks or how to read them."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from importlib.util import find_spec
from itertools import chain, islice
from typing import Any

from deconfounder.errors import InputError
from deconfounder.numerics import block_cache
from deconfounder.numerics.blocks import each_block, map_blocks, worker_count

_client: ContextVar[Any] = ContextVar("client", default=None)
# A task of fewer blocks costs more to schedule than to run; one of more is much to lose.
_MOST_BATCH = 64
# A pass over fewer blocks of about a million numbers is done before a cluster could answer.
_FEWEST_SENT = 16


def is_distributed() -> bool:
    return _client.get() is not None


@contextmanager
def using(client: Any) -> Iterator[None]:
    """A Dask client, the address of a scheduler, or None for this machine's threads."""
    if client is None:
        yield
        return
    if not find_spec("distributed"):
        raise InputError("A cluster needs Dask. Install deconfounder's `dask` extra.")
    from distributed import Client

    with ExitStack() as stack:
        if isinstance(client, str):
            try:
                client = stack.enter_context(Client(client, timeout=10, set_as_default=False))
            except (OSError, ValueError) as error:
                raise InputError(f"Cannot reach a Dask scheduler at {client!r}: {error}") from None
        if not isinstance(client, Client):
            raise InputError(f"`client` must be a Dask client or an address, not {client!r}.")
        stack.enter_context(client.as_current())  # Dask data may be on its workers alone
        stack.callback(_client.reset, _client.set(client))
        stack.callback(block_cache.clear)
        stack.callback(client.run, block_cache.clear, on_error="ignore")
        yield


@contextmanager
def off_cluster() -> Iterator[None]:
    """For a small step of an analysis that has a cluster."""
    token = _client.set(None)
    try:
        yield
    finally:
        _client.reset(token)


def warn_if_distributed(what: str) -> None:
    """For work that cannot use the cluster that it was given."""
    if is_distributed():
        warnings.warn(f"{what} is fitted on the calling machine, not the cluster.", stacklevel=3)


def _batch(function: Callable[[Any], Any], blocks: Sequence[Any], summed: bool) -> list[Any]:
    return [sum(map(function, blocks))] if summed else list(map(function, blocks))


def _in_batches(client: Any, task: Callable[[Any], Any], blocks: Sequence[Any]) -> list[Any]:
    """Futures of ``task`` for runs of the blocks, spread evenly over the workers."""
    if not (threads := client.nthreads()):
        client.wait_for_workers(1)
        threads = client.nthreads()
    slots = [worker for worker in sorted(threads) for _ in range(threads[worker])]
    size = min(-(-len(blocks) // len(slots)), _MOST_BATCH)
    with warnings.catch_warnings():
        # Only what the workers cannot read is sent.
        warnings.filterwarnings("ignore", "Sending large graph")
        # The same worker gets the same blocks in each pass, and has them at hand.
        return [
            client.submit(
                partial(task, blocks[start : start + size]),
                workers=[slots[at % len(slots)]],
                allow_other_workers=True,
                pure=False,
            )
            for at, start in enumerate(range(0, len(blocks), size))
        ]


def each_anywhere(
    function: Callable[[Any], Any], blocks: Sequence[Any], summed: bool = False
) -> Iterable[Any]:
    """Like ``each_block``, on the cluster if there is one. If the values are to be ``summed``,
    workers add up their own."""
    if (client := _client.get()) is None:
        return each_block(function, blocks)
    futures = _in_batches(client, partial(_batch, function, summed=summed), blocks)
    return chain.from_iterable(client.gather(futures))


class Resident:
    """Blocks in this process's memory that are visited many times, so a cluster gets them once.

    They go as tasks, which unlike scattered data outlive a worker.
    """

    def __init__(self, blocks: Sequence[Any]):
        self._client = _client.get() if len(blocks) >= _FEWEST_SENT else None
        self._blocks = blocks if self._client is None else _in_batches(self._client, list, blocks)

    def each(self, function: Callable[[Any], Any]) -> Iterable[Any]:
        if self._client is None:
            return each_block(function, self._blocks)
        task = partial(_batch, function, summed=False)
        futures = self._client.map(task, self._blocks, pure=False)
        return chain.from_iterable(self._client.gather(futures))


def is_dask(value: Any) -> bool:
    return hasattr(value, "__dask_graph__")


def _of_part(function: Callable[[Any], Any], at_part: tuple[int, Callable[[], Any]]) -> Any:
    return function((at_part[0], at_part[1]()))


def each_part(function: Callable[[Any], Any], parts: Iterable[Any]) -> Iterator[Any]:
    """``function((number, data))`` for parts that are Dask tasks or functions that read them.

    A list can go to a cluster. Anything else is a stream, of which only a little is held at once.
    """
    step = partial(_of_part, function)
    if not isinstance(parts, list):
        numbered = enumerate(parts)
        while some := list(islice(numbered, worker_count())):
            yield from map_blocks(step, some)
    elif parts and is_dask(parts[0]):
        import dask

        tasks = [dask.delayed(function)((at, part)) for at, part in enumerate(parts)]
        yield from dask.compute(*tasks, scheduler=_client.get())
    else:
        yield from each_anywhere(step, list(enumerate(parts)))
