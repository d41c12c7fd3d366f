"""Summaries of each column of a long table, on all cores."""

import numpy as np

from deconfounder.numerics.arrays import Floats, squared_norms
from deconfounder.numerics.blocks import map_blocks, spans, sum_over_rows


def column_ranges(values: Floats) -> Floats:
    """The least and the greatest of each column's values that are not NaN."""

    def of_block(span: slice) -> list[Floats]:
        return [extreme.reduce(values[:, span], axis=0) for extreme in (np.fmin, np.fmax)]

    is_split = values.flags.f_contiguous and values.size
    blocks = spans(values.shape[1], len(values), 1 << 18) if is_split else [slice(None)]
    return np.hstack(map_blocks(of_block, blocks))


def mean_and_variance(values: Floats) -> tuple[Floats, Floats]:
    """Of each column's values that are not NaN."""
    if np.isnan((mean := values.mean(axis=0)).sum()):
        return np.nanmean(values, axis=0), np.nanvar(values, axis=0)
    squares = sum_over_rows(lambda span: [squared_norms((values[span] - mean).T)], *values.shape)
    return mean, squares[0] / len(values)
