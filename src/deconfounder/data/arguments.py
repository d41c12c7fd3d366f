"""Checks on the arguments that are not data."""

import math
from collections.abc import Collection
from numbers import Integral, Real

from deconfounder.errors import InputError
from deconfounder.wording import listed


def number(name: str, value: object, low: float, high: float = math.inf, ends: str = "[)") -> float:
    """``value``, if it lies between ``low`` and ``high``; ``ends`` says which are allowed."""
    if isinstance(value, Real) and not isinstance(value, bool):
        given = float(value)
        if low < given < high or (given, ends[0]) == (low, "[") or (given, ends[1]) == (high, "]"):
            return given
    least = f"{'at least' if ends[0] == '[' else 'above'} {low:g}"
    most = f" and {'at most' if ends[1] == ']' else 'below'} {high:g}" if high < math.inf else ""
    is_percent = high == 1 and isinstance(value, Real) and 1 < float(value) <= 100
    hint = " Give a share, not a percentage." if is_percent else ""
    raise InputError(f"`{name}` must be a number {least}{most}, not {value!r}.{hint}")


def whole_number(name: str, value: object, low: int = 0) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= low:
        return int(value)
    raise InputError(f"`{name}` must be a whole number, {low} or more, not {value!r}.")


def one_of(name: str, value: object, options: Collection[str]) -> None:
    if not isinstance(value, str) or value not in options:
        raise InputError(f"`{name}` must be one of {listed(options, 20)}, not {value!r}.")


def level_and_seed(level: object, seed: object) -> tuple[float, int]:
    return number("level", level, 0, 1, "()"), whole_number("seed", seed)


def rank_or_auto(rank: object, largest: int, reason: str) -> int | None:
    """The rank that was asked for, or None for ``"auto"``."""
    if isinstance(rank, str) and rank == "auto":
        return None
    if (asked := whole_number("rank", rank)) > largest:
        raise InputError(
            f"`rank` is {asked:,}, but {reason} allow at most {max(largest, 0):,}. Ask for fewer "
            "factors."
        )
    return asked
