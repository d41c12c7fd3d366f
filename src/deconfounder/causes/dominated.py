"""Causes whose variance is mostly that of a few rows."""

from typing import Any

import numpy as np
import scipy.sparse

from deconfounder.data.study import Study
from deconfounder.numerics.arrays import Ints
from deconfounder.numerics.blocks import spans
from deconfounder.numerics.influence import dominant_rows


def dominated_causes(study: Study) -> dict[int, Ints]:
    """Each such cause, with those rows. A factor model is blind to it."""
    values: Any = study.values["causes"]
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
    return found
