"""Run block functions on a Dask cluster, where the blocks say how to read themselves."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from importlib.util import find_spec
from itertools import chain, islice
from typing import Any

from deconfounder.core.block_cache import forget
from deconfounder.core.blocks import each_block, map_blocks, worker_count
from deconfounder.errors import InputError

_client: ContextVar[Any] = ContextVar("client", default=None)
# A task of fewer blocks costs more to schedule than to run; one of more is much to lose.
_MOST_BATCH = 64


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
        stack.callback(_client.reset, _client.set(client))
        stack.callback(forget)
        stack.callback(client.run, forget, on_error="ignore")
        yield


def _batch(function: Callable[[Any], Any], blocks: Sequence[Any], summed: bool) -> list[Any]:
    return [sum(map(function, blocks))] if summed else list(map(function, blocks))


def each_anywhere(
    function: Callable[[Any], Any], blocks: Sequence[Any], summed: bool = False
) -> Iterable[Any]:
    """Like ``each_block``, on the cluster if there is one. If the values are to be ``summed``,
    workers add up their own."""
    if (client := _client.get()) is None:
        return each_block(function, blocks)
    if not (threads := client.nthreads()):
        client.wait_for_workers(1)
        threads = client.nthreads()
    slots = [worker for worker in sorted(threads) for _ in range(threads[worker])]
    size = min(-(-len(blocks) // len(slots)), _MOST_BATCH)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # the vectors, not the data
        # The same worker gets the same blocks in each pass, and has them at hand.
        futures = [
            client.submit(
                partial(_batch, function, blocks[start : start + size], summed),
                workers=[slots[at % len(slots)]],
                allow_other_workers=True,
                pure=False,
            )
            for at, start in enumerate(range(0, len(blocks), size))
        ]
    return chain.from_iterable(client.gather(futures))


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
