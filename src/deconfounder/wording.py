"""Small phrases that messages and summaries share."""

import math
from collections.abc import Callable, Iterable
from typing import Any


def listed(items: Iterable[object], most: int = 6, show: Callable[[object], str] = repr) -> str:
    """``'a', 'b' and 'c'``, with a count in place of a long tail."""
    everything = list(items)
    words = [show(getattr(item, "item", lambda item=item: item)()) for item in everything[:most]]
    if len(everything) > most:
        words.append(f"{len(everything) - most:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def named(items: Iterable[object], most: int = 6) -> str:
    """Like ``listed``, without the quotation marks."""
    return listed(items, most, str)


def counted(count: Any, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    """To two or three digits, except that a level such as 97.5% is given exactly."""
    if math.isnan(share):
        return "an unknown share"
    if share < 0:
        return f"-{percent(-share)}" if share <= -1e-4 else ">-0.01%"
    if share > 0.9 and share == round(share, 5):
        return f"{100 * share:g}%"
    return (
        f"{100 * share:.{3 if share > 0.99 else 2}g}%" if share >= 1e-4 or not share else "<0.01%"
    )


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.2g}"
