"""Blocks that this process has read for the analysis under way, so that later passes need not."""

from collections.abc import Callable
from typing import Any

MOST_KEPT = 2 << 30  # bytes
_cache: dict[Any, Any] = {}


def cached(key: Any, read: Callable[[], Any]) -> Any:
    """An array, read once if there is room for it."""
    if (array := _cache.get(key)) is None:
        array = read()
        if array.nbytes + sum(other.nbytes for other in list(_cache.values())) <= MOST_KEPT:
            _cache[key] = array
    return array


def clear() -> None:
    _cache.clear()
