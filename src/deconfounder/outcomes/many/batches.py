"""Refuse a treatment that a known batch determines."""

from collections.abc import Iterator

import numpy as np

from deconfounder.data.names import Name
from deconfounder.data.study import Study
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Ints, renumbered


def _groupings(study: Study) -> Iterator[tuple[Name, Ints]]:
    """Each row's level, of every covariate that has a mean of its own for each level."""
    covariates = study.covariates
    for term, (dense, absorbed) in covariates.terms.items():
        block = covariates.dense[:, dense]
        if len(absorbed):
            yield term, covariates.groupings[absorbed[0]]
        elif len(dense) == 1 and ((block == block.min()) | (block == block.max())).all():
            yield term, (block[:, 0] == block.max()).astype(int)
        elif len(dense) > 1 and np.isin(block, (0, 1)).all() and block.sum(axis=1).max() == 1:
            yield term, renumbered((block @ np.arange(1, len(dense) + 1)).astype(int))


def require_crossed(study: Study) -> None:
    """Some level of each covariate must hold more than one value of the treatment."""
    if study.is_sample:
        return
    treatment, name = study.values["treatment"], study.names["treatment"][0]
    for term, levels in _groupings(study):
        n_levels = int(levels.max()) + 1
        of_level = np.zeros((n_levels, treatment.shape[1]))
        of_level[levels] = treatment
        # With a level for every row, the regression's own message says more.
        if n_levels in (1, study.n_rows) or (of_level[levels] != treatment).any():
            continue
        column = study.covariates.reads[term][0]
        if n_levels > len(np.unique(of_level, axis=0)):
            fix = (
                f"Since the levels are nested in the groups, give `cluster={column!r}` in place of "
                "the covariate: the groups are then judged against the differences between levels."
            )
        else:
            fix = (
                f"Leaving {column!r} out would credit its effect to the treatment. Only rows of "
                "both groups in one level can separate the two."
            )
        raise InputError(
            f"The treatment {name!r} is determined by {term!r}: each of its {n_levels:,} levels "
            f"has only one value of {name!r}, so their effects cannot be told apart. {fix}"
        )
