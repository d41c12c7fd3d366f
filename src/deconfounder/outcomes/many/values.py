"""Check an array of outcomes a block at a time, copying it only where it must change."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deconfounder.data import columns
from deconfounder.data.missing import Missing
from deconfounder.data.missing_codes import ends, require_no_codes
from deconfounder.data.names import Name
from deconfounder.data.study import Study
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Bools, Floats, Ints
from deconfounder.numerics.blocks import map_blocks, spans
from deconfounder.wording import counted, named

# A matrix of more cells than this is left where it is, and in its own precision.
MOST_COPIED = 2_000_000


def places_of(wanted: Sequence[Name], names: Sequence[Name]) -> Ints:
    place = {name: at for at, name in enumerate(names)}
    return np.array([place[name] for name in wanted], dtype=int)


def _as_run(places: Ints | None) -> Ints | slice:
    if places is None:
        return slice(None)
    is_run = len(places) and (np.diff(places) == 1).all()
    return slice(places[0], places[-1] + 1) if is_run else places


def taken(values: NDArray[Any], rows: Ints | None, outcomes: Ints) -> NDArray[Any]:
    """A view if the rows and the outcomes are each one run, and otherwise one copy."""
    down, across = _as_run(rows), _as_run(outcomes)
    if isinstance(down, slice) or isinstance(across, slice):
        return values[down, across]
    return values[np.ix_(down, across)]


def as_floats(values: NDArray[Any], is_copied: bool) -> NDArray[Any]:
    if values.size <= MOST_COPIED:
        return np.array(values, dtype=float, order="F")
    if is_copied or values.dtype not in (np.float32, np.float64):
        return values.astype(np.result_type(values.dtype, np.float32))
    view = values.view()
    view.flags.writeable = False
    return view


def without_codes(values: NDArray[Any], names: list[Name], declared: Missing) -> NDArray[Any]:
    """A copy with gaps for the declared codes, if it holds any."""
    if not declared.everywhere and not any(declared.by_column.values()):
        return values
    outcomes_of: dict[tuple[float | str, ...], list[int]] = {}
    for at, name in enumerate(names):
        outcomes_of.setdefault(declared.codes(name), []).append(at)
    blanked, kind = values, np.result_type(values.dtype, np.float32)
    for codes, outcomes in outcomes_of.items():
        numbers = np.array([code for code in codes if isinstance(code, float)], dtype=kind)
        for span in spans(len(outcomes) * bool(len(numbers)), len(values)):
            own = np.array(outcomes[span])
            rows, places = np.nonzero(np.isin(taken(values, None, own), numbers))
            if len(rows):
                blanked = values.astype(kind) if blanked is values else blanked
                blanked[rows, own[places]] = np.nan
    return blanked


def column_extremes(values: NDArray[Any]) -> tuple[Floats, Bools]:
    """(2, outcomes) the least and greatest values that are not NaN, and which samples have any."""

    def of_block(span: slice) -> tuple[Floats, Bools]:
        block = values[:, span]
        extremes = np.array([block.min(axis=0), block.max(axis=0)], dtype=float)
        if not np.isnan(extremes).any():
            return extremes, np.ones(len(block), dtype=bool)
        extremes = np.array([f.reduce(block, axis=0) for f in (np.fmin, np.fmax)], dtype=float)
        return extremes, ~np.isnan(block).all(axis=1)

    extremes, filled = zip(
        *map_blocks(of_block, spans(values.shape[1], len(values), 1 << 22)), strict=True
    )
    return np.hstack(extremes), np.any(filled, axis=0)


def require_bounded(values: NDArray[Any], ranges: Floats, names: list[Name]) -> None:
    if (is_infinite := np.abs(ranges).max(axis=0) >= columns.LARGEST_VALUE).any():
        at = int(is_infinite.argmax())
        columns.require_finite(values[:, [at]].astype(float), [names[at]])


def with_values(
    study: Study, values: NDArray[Any], names: list[Name], declared: Missing | None
) -> Study:
    """With these outcomes, checked as a table's are; for codes only if some can be ``declared``."""
    ranges, is_filled = column_extremes(values)
    require_bounded(values, ranges, names)
    if declared is not None:
        suspects = declared.suspects(ranges, names)
        require_no_codes([names[at] for at in suspects], (ends(values[:, at]) for at in suspects))
    notes, varies = list(study.notes), columns.varies(ranges)
    if not varies.any():
        raise InputError(
            f"No outcome varies in the {counted(study.n_rows, 'sample')} that can be used."
        )
    if not is_filled.all():
        empty = study.labels[~is_filled]
        notes.append(
            f"Left out, as empty in the matrix: {counted(len(empty), 'sample')} ({named(empty)})."
        )
        study = replace(study, values={"treatment": study.values["treatment"]}).take(is_filled)
    if not varies.all():
        idle = named(compress(names, ~varies))
        notes.append(f"Set aside as constant or empty ({(~varies).sum():,}): {idle}.")
    values = taken(values, np.flatnonzero(is_filled), np.flatnonzero(varies))
    return replace(
        study,
        names=study.names | {"outcomes": list(compress(names, varies))},
        values=study.values | {"outcomes": as_floats(values, is_copied=False)},
        asked={"outcomes": names},
        notes=notes,
    )
