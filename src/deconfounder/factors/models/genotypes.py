"""Admixture and logistic factor analysis of thousands of variants, which stay packed.

With so many columns each row's factors are known almost exactly, so both sides are fitted by
maximum likelihood, starting from the principal components.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from deconfounder.factors.models import genotype_steps as alternating
from deconfounder.numerics.arrays import Bools, Floats, matrix_power, squared_norms
from deconfounder.numerics.blocks import spans
from deconfounder.numerics.fixed_point import accelerate
from deconfounder.numerics.krylov import Lanczos
from deconfounder.numerics.packed import PANEL_WIDTH, to_bed
from deconfounder.numerics.packed_matrix import HeldRows, PackedMatrix
from deconfounder.report.progress import announce

FEWEST_VARIANTS = 1000


def pack(values: Floats) -> PackedMatrix | None:
    """If these are enough columns of allele counts."""
    if values.shape[1] < FEWEST_VARIANTS:
        return None
    for row in values:
        if not np.all((row == 0) | (row == 1) | (row == 2) | np.isnan(row)):
            return None
    blocks = (values[:, span] for span in spans(values.shape[1], len(values), 1 << 22))
    rows = np.vstack([to_bed(np.nan_to_num(block, nan=3).astype(np.uint8).T) for block in blocks])
    return PackedMatrix(HeldRows(rows), (len(values), len(rows)), np.arange(len(values)))


@dataclass(frozen=True, kw_only=True, eq=False)
class Sides:
    people: Floats  # (people, rank)
    variants: Floats  # (variants, rank), for the allele that the cohort counts
    curvatures: Floats  # (people, rank, rank), of the log likelihood
    converged: bool


def _components(cohort: PackedMatrix, used: Bools, count: int, seed: int) -> tuple[Floats, Floats]:
    """Scores of unit variance, and the slopes of each variant's allele frequency on them."""
    start = np.random.default_rng(seed).standard_normal(
        (cohort.n_people, max(PANEL_WIDTH, count + 4))
    )
    weights = used / np.maximum(cohort.frequency * (1 - cohort.frequency), 0.01)
    search = Lanczos(partial(cohort.kinship, weights=weights), start - start.mean(axis=0))
    while not search.exhausted and search.steps < 12:
        search.step()
        if np.all(search.residuals[:count] < 0.01 * search.values[:count]):
            break
    scores = search.vectors(count) * np.sqrt(cohort.n_people)
    return scores, cohort.times(scores.astype(np.float32)) / (2.0 * cohort.n_people)


def _pass(
    cohort: PackedMatrix, used: Bools, people: Floats, variants: Floats, is_logit: bool, learn: bool
) -> tuple[Floats, Floats, float]:
    """Updates ``variants`` in place. Gives the people's slopes and curvatures, and the fit."""
    step = partial(alternating.block_step, people=people, is_logit=is_logit, learn=learn)
    sums, total, rank = np.zeros(1), 0.0, people.shape[1]
    for block, (own, part, value) in zip(
        cohort.blocks, cohort.each(step, used, variants), strict=True
    ):
        variants[block.span], sums, total = own, sums + part, total + value
    announce(f"Fitting the factors: log likelihood {total:,.0f}")
    return sums[:, :rank].copy(), alternating.matrices(sums[:, rank:], rank), total


def _on_simplex(shares: Floats) -> Floats:
    shares = np.maximum(shares, alternating.LEAST)
    return shares / shares.sum(axis=1, keepdims=True)


def _corners(points: Floats) -> Floats:
    """Successive projection: each corner is the point farthest from the span of those before."""
    rest, chosen = points.copy(), []
    for _ in range(points.shape[1]):
        chosen.append(int(squared_norms(rest).argmax()))
        rest -= np.outer(
            rest @ rest[chosen[-1]], rest[chosen[-1]] / squared_norms(rest[chosen[-1]])
        )
    return points[chosen]


def fit_admixture(
    cohort: PackedMatrix,
    used: Bools,
    rank: int,
    seed: int = 0,
    frequencies: Floats | None = None,
    learn: bool = True,
) -> Sides:
    """From these ``frequencies``, if there are any."""
    if frequencies is None:
        scores, slopes = _components(cohort, used, rank - 1, seed)
        corners = _corners(points := np.column_stack([np.ones(len(scores)), scores]))
        shares = _on_simplex(np.maximum(points @ np.linalg.inv(corners), 1e-3))
        frequencies = np.clip(np.column_stack([cohort.frequency, slopes]) @ corners.T, 0.005, 0.995)
    else:
        shares, frequencies = np.full((cohort.n_people, rank), 1 / rank), frequencies.copy()
    latest = [np.zeros(0)]

    def step(state: Floats) -> tuple[Floats, float]:
        people = _on_simplex(state)
        slopes, latest[0], value = _pass(cohort, used, people, frequencies, False, learn)
        return alternating.within_limits(people, slopes, latest[0], True), value

    shares, converged = accelerate(step, shares, 0.1 + 1e-9 * cohort.n_people * used.sum(), 200)
    return Sides(people=shares, variants=frequencies, curvatures=latest[0], converged=converged)


def fit_logistic(cohort: PackedMatrix, used: Bools, rank: int, seed: int = 0) -> Sides:
    """Each variant's vector starts with its intercept."""
    scores, slopes = _components(cohort, used, rank, seed)
    frequency = np.maximum(cohort.frequency, 0.25 / cohort.n_people)[:, None]
    slopes = np.clip(slopes / (frequency * (1 - frequency)), -1, 1)
    variants, previous = np.hstack([np.log(frequency / (1 - frequency)), slopes]), -np.inf
    for _ in range(100):
        people = np.column_stack([np.ones(len(scores)), scores])
        slopes, curvatures, value = _pass(cohort, used, people, variants, True, True)
        scores = alternating.penalised_step(scores, slopes[:, 1:], curvatures[:, 1:, 1:], 1.0)
        # Only the span of the factors matters, so they keep their prior's moments.
        centre = scores.mean(axis=0)
        root = matrix_power((scores - centre).T @ (scores - centre) / len(scores), 0.5)
        scores = (scores - centre) @ np.linalg.pinv(root)
        variants[:, 0] += variants[:, 1:] @ centre
        variants[:, 1:] = variants[:, 1:] @ root
        if converged := abs(value - previous) < 1e-6 * abs(value):
            break
        previous = value
    return Sides(
        people=scores, variants=variants, curvatures=curvatures[:, 1:, 1:], converged=converged
    )
