"""Check that outcomes are counts, and put their logarithms in the study."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deconfounder.data.names import Name, expand
from deconfounder.data.study import Study
from deconfounder.errors import InputError
from deconfounder.graph.consult import Plan
from deconfounder.numerics.arrays import Bools, Floats
from deconfounder.outcomes.many import counts
from deconfounder.outcomes.many.values import (
    as_floats,
    column_extremes,
    places_of,
    require_bounded,
    taken,
    with_values,
)
from deconfounder.wording import counted, listed, named

# No count on a log2 scale is larger, and every sequenced library has a count that is.
_LARGEST_LOG = 30


def require_no_raw_counts(values: NDArray[Any]) -> None:
    if counts.looks_sequenced(values):
        raise InputError(
            f"The {values.shape[1]:,} outcomes look like raw sequencing counts, which mostly show "
            'how deeply each sample was sequenced. Give `family="counts"` to filter and normalise '
            'them and get log2 fold changes, or `family="gaussian"` to analyse them as they stand.'
        )


def _require_counts(study: Study, values: NDArray[Any], names: list[Name]) -> None:
    instead = 'Give the raw counts, or `family="gaussian"` for values on a log scale.'
    ranges = column_extremes(values)[0]
    require_bounded(values, ranges, names)
    sizes = values.sum(axis=1, dtype=float)
    if np.isnan(sizes).any():
        genes = list(compress(names, np.isnan(values.sum(axis=0, dtype=float))))
        raise InputError(
            f"Counts are missing for {counted(len(genes), 'gene')} ({named(genes, 3)}) in "
            f"{_samples(study, np.isnan(sizes))}. Write 0 where no read was found, or leave those "
            "genes or samples out."
        )
    if (is_negative := ranges[0] < 0).any():
        raise InputError(
            f"Counts cannot be negative, but are for {counted(is_negative.sum(), 'gene')} "
            f"({named(compress(names, is_negative), 3)}), down to {ranges.min():.4g}. {instead}"
        )
    if ranges.max() < _LARGEST_LOG and (ranges % 1).any():
        raise InputError(
            f"The values are not whole and reach only {ranges.max():.3g}, so they look like "
            f"logarithms or shares, not counts. {instead}"
        )
    if np.allclose(sizes, 1e6, rtol=1e-3) and (ranges % 1).any():
        raise InputError(
            f"Every sample adds up to a million, as TPM and CPM do, and counts do not. {instead}"
        )
    _require_reads(study, sizes, "")


def _samples(study: Study, chosen: Bools) -> str:
    return study.row_names(np.flatnonzero(chosen)).replace("row", "sample", not study.is_file)


def _require_reads(study: Study, sizes: Floats, which: str) -> None:
    if not sizes.all():
        raise InputError(
            f"There are no reads{which} in {_samples(study, sizes == 0)}. Leave such samples out "
            "of `data`."
        )


def with_counts(
    study: Study, values: NDArray[Any], names: list[Name], asked: list[Name] | None
) -> Study:
    """With log2 counts per million. All genes give the libraries' sizes, whichever are asked."""
    _require_counts(study, values, names)
    fewest = counts.fewest_samples(study.values["treatment"])
    is_kept = counts.expressed(values, fewest)
    wanted = np.arange(len(names)) if asked is None else places_of(asked, names)
    rule = f"about {counts.LEAST_COUNT} reads in {counted(fewest, 'sample')}"
    if not is_kept[wanted].any() or is_kept.sum() < 2:
        raise InputError(
            f"Too few of the {counted(len(wanted), 'gene')} have {rule}, so there is nothing to "
            "analyse. If the samples are single cells, add up those of each individual."
        )
    kept = taken(values, None, np.flatnonzero(is_kept))
    _require_reads(study, kept.sum(axis=1, dtype=float), " of the genes that pass the filter")
    sizes, chosen = counts.effective_sizes(kept), wanted[is_kept[wanted]]
    logs = as_floats(kept if asked is None else taken(values, None, chosen), is_copied=True)
    counts.to_log_cpm(logs, sizes)
    notes = [
        "Counts became log2 counts per million, so effects on them are log2 fold changes.",
        "Library sizes, normalised by TMM over "
        f"{counted(is_kept.sum(), 'gene')}, run from {sizes.min():,.0f} to {sizes.max():,.0f}.",
    ]
    if n_low := len(wanted) - len(chosen):
        notes.append(f"Filtered out, for lack of {rule}: {n_low:,} of {len(wanted):,} genes.")
    # A shift that a chosen few genes share may well be their effect.
    is_most = bool(2 * len(chosen) > is_kept.sum())
    study = replace(study, notes=study.notes + notes, is_normalised=is_most)
    return with_values(study, logs, [names[at] for at in chosen], None)


def with_usable_nulls(study: Study, plan: Plan, names: list[Name]) -> tuple[Study, Plan]:
    """Without those that the filter took."""
    if not plan.nulls and not plan.whole_residual:
        return study, plan
    kept, known = set(study.asked["outcomes"]), set(names)
    given = [
        name for null in plan.nulls for name in ([null] if null in known else expand([null], names))
    ]
    nulls, lost = ([n for n in given if (n in kept) is wanted] for wanted in (True, False))
    if lost and not nulls:
        raise InputError(
            f"Every null outcome ({listed(lost, 3)}) has too few reads, and was filtered out. Give "
            "nulls that are expressed."
        )
    note = f"The filter took {len(lost):,} of the {len(given):,} null outcomes: {named(lost)}."
    whole_residual = [name for name in plan.whole_residual if name in kept]
    study = replace(study, notes=study.notes + [note] * bool(lost))
    return study, replace(plan, nulls=nulls, whole_residual=whole_residual)
