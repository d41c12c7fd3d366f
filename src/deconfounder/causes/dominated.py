"""Causes whose variance is mostly that of a few rows."""

from typing import Any

import numpy as np
import scipy.sparse

from deconfounder.data.study import Study
from deconfounder.numerics.arrays import Bools, Ints
from deconfounder.numerics.blocks import spans
from deconfounder.numerics.influence import dominant_rows

_MOST_DESCRIBED = 3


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
    for span in spans(0 if study.is_sample else len(places), study.n_rows, 1 << 22):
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
