"""What the outcome's curvature says about the confounding (thesis theorem 4.2.1, appendix C.1).

With a non-linear factor model, part of the substitute confounder is no linear function of the
causes. If the causes act linearly, the naive residual can follow that remainder only through w.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from deconfounder.numerics.arrays import Floats, Ints, cluster_sums, matrix_power, squared_norms
from deconfounder.numerics.components import leading_components
from deconfounder.numerics.projection import unexplained

_MOST_PAIRED = 20  # causes whose interactions are all tried


@dataclass(frozen=True, kw_only=True, eq=False)
class Curvature:
    """``observed ~ N(design @ w, I)``"""

    observed: Floats
    design: Floats
    # Whether squares and interactions of the causes explain the curvature no better.
    is_credible: bool


def _scores(columns: Floats, residuals: Floats, clusters: Ints | None) -> Floats:
    products = columns * residuals[:, None]
    return cluster_sums(products, clusters)


def _evidence(
    columns: Floats, residuals: Floats, clusters: Ints | None
) -> tuple[float, int, Floats]:
    """Robust score tests: of the columns together, with its degrees of freedom, and of each."""
    scores = _scores(columns, residuals, clusters)
    lengths = np.sqrt(squared_norms(scores.T)) + 1e-300
    alone = scores.sum(axis=0) / lengths
    values, axes = np.linalg.eigh((scores / lengths).T @ (scores / lengths))
    kept = values > 1e-8
    return float(((alone @ axes[:, kept]) ** 2 / values[kept]).sum()), int(kept.sum()), alone**2


def polynomial_terms(causes: Floats) -> Floats:
    """Squares and interactions, also of the leading components, which stand for whole indices."""
    standard = (causes - causes.mean(axis=0)) / causes.std(axis=0)
    terms = [standard**2]
    blocks = [leading_components(standard, 4) * np.sqrt(len(causes))]
    if causes.shape[1] <= _MOST_PAIRED:
        blocks.append(standard)
    for block, offset in zip(blocks, (0, 1), strict=False):
        first, second = np.triu_indices(block.shape[1], offset)
        terms.append(block[:, first] * block[:, second])
    return np.hstack(terms)


def fit_curvature(
    remainders: list[Floats],
    residuals: Floats,
    rivals: Floats,
    clusters: Ints | None,
) -> Curvature:
    """From the remainder and its bootstrap replicates, whose spread is the factor model's error.

    All are free of the causes and covariates, as are the ``rivals``, the polynomial terms.
    """
    remainder, *replicates = remainders
    information, score = remainder.T @ remainder, remainder.T @ residuals
    w = np.linalg.solve(information + np.eye(len(score)), score)
    rest = residuals - remainder @ w
    scores = _scores(remainder, rest, clusters)
    shifts = np.array([remainder.T @ (replicate @ w) for replicate in replicates]) - information @ w
    variance = scores.T @ scores + shifts.T @ shifts / len(shifts)
    whiten = matrix_power(variance, -0.5)

    rivals = rivals[:, squared_norms(rivals.T) > 1e-8 * len(rivals)]
    own, rank, _ = _evidence(remainder, residuals, clusters)
    is_credible = True
    if count := rivals.shape[1]:
        one_of_many = chdtri(1, 0.01 / count)
        best = rivals[:, np.argsort(-_evidence(rivals, residuals, clusters)[2])[: max(rank, 1)]]
        theirs = _evidence(best, residuals, clusters)[0]
        is_curved = own > chdtri(max(rank, 1), 0.05) or theirs > one_of_many + 2 * rank
        together, df, each = _evidence(unexplained(rivals, remainder), rest, clusters)
        # A fitted model is never exact, so what they add must also be a real share of the whole.
        add = max(together - chdtri(max(df, 1), 0.01), each.max() - one_of_many) > 0.05 * own
        is_credible = not add and (own > theirs or not is_curved)
    return Curvature(observed=whiten @ score, design=whiten @ information, is_credible=is_credible)
