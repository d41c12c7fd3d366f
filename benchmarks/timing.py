"""Timing and printing that the benchmarks share."""

import os
import time
from pathlib import Path

DATA = Path(
    os.environ.get("DECONFOUNDER_DATA", Path(__file__).resolve().parents[2] / "shared/data")
)


def best_of(function, repeats=3):
    """The shortest time, and the last value."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        value = function()
        times.append(time.perf_counter() - start)
    return min(times), value


def row(*cells):
    print(
        "|",
        " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )
