"""Sentences for the verdict, where a few rows or clusters decide a result."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from deconfounder.core.arrays import Bools, Ints
from deconfounder.core.blocks import spans
from deconfounder.core.linear.influence import FEW, dominant_rows
from deconfounder.core.linear.regression import Slopes
from deconfounder.data.study import Study
from deconfounder.present.cells import cell

_MOST_DESCRIBED = 3


def naive_title(index: pd.Index, at: int) -> str:
    return "The regression estimate" + f" for {index[at]}" * (len(index) > 1)


def _carriers(slopes: Slopes, at: int) -> Ints:
    return slopes.carriers[at][slopes.carriers[at] >= 0]


def carried_sentences(study: Study, slopes: Slopes, index: pd.Index, allowed: bool) -> list[str]:
    """The effects that a few rows carry, with those rows."""
    if not len(carried := np.flatnonzero(slopes.widened > 0)):
        return []
    sizes = np.abs(slopes.estimate - slopes.without)[carried] / slopes.widened[carried]
    sentences = [
        f"{naive_title(index, at)} rests on {study.row_names(_carriers(slopes, at))}: it is "
        f"{cell(float(slopes.estimate[at]))}, and the other rows give about "
        f"{cell(float(slopes.without[at]))}."
        for at in carried[np.argsort(-sizes.round(6), kind="stable")[:_MOST_DESCRIBED]]
    ]
    if (more := len(carried) - _MOST_DESCRIBED) > 0:
        sentences.append(f"A few rows also carry {more:,} more.")
    ending = "allow for that" if allowed else "use classical errors, which ignore that"
    return [" ".join([*sentences, f"Intervals and any bounds {ending}. Check the values."])]


def thin_sentences(study: Study, slopes: Slopes, index: pd.Index, allowed: bool) -> list[str]:
    """The effects that a handful of rows or clusters inform."""
    if not len(thin := np.flatnonzero(slopes.is_thin & (slopes.widened == 0))):
        return []
    at = int(thin[np.argmin(slopes.informing[thin].round(6))])
    rows = _carriers(slopes, at)
    return [
        f"{naive_title(index, at)} has only {slopes.informing[at]:.1f} effective "
        + ("rows" if study.clusters is None else "clusters")
        + (f", above all {study.row_names(rows)}" if len(rows) else "")
        + (", so its interval is wide." if allowed else ", and classical errors ignore that.")
        + f" Another {len(thin) - 1:,} have under {FEW}." * (len(thin) > 1)
    ]


def dominated_columns(study: Study, role: str) -> tuple[Bools, tuple[str, ...]]:
    """The columns whose variance is mostly that of a few rows, which blinds a factor model."""
    values: Any = study.values[role]
    places = np.arange(values.shape[1])
    if scipy.sparse.issparse(values):
        # Only a column with an entry far above its others need be filled in.
        sizes = abs(values)
        typical = sizes.sum(axis=0) / (values != 0).sum(axis=0)
        places = np.flatnonzero(sizes.max(axis=0).toarray().ravel() > 2 * typical)
        values = values[:, places]
    found: dict[int, Ints] = {}
    for span in spans(0 if study.stream else len(places), study.n_rows, 1 << 22):
        block = values[:, span]
        block = block.toarray() if scipy.sparse.issparse(block) else block
        found |= {int(places[span][at]): rows for at, rows in dominant_rows(block).items()}
    sentences = [
        f"Most of the variance of {study.names[role][at]} is in {study.row_names(rows)}."
        for at, rows in list(found.items())[:_MOST_DESCRIBED]
    ]
    if (more := len(found) - _MOST_DESCRIBED) > 0:
        sentences.append(f"A few rows also dominate {more:,} more.")
    sentences.append(
        "The factors say little of such a column, so its interval and bounds are wide."
    )
    is_dominated = np.isin(np.arange(len(study.names[role])), list(found))
    return is_dominated, (" ".join(sentences),) * bool(found)
