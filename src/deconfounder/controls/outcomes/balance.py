"""How far the groups differ on the controls, before and after adjustment."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from deconfounder.controls.outcomes.effects import GroupEffect
from deconfounder.controls.outcomes.scores import FactorScores
from deconfounder.controls.outcomes.split_controls import TwoGroups
from deconfounder.data.study import Study
from deconfounder.numerics.arrays import Floats, Ints, cluster_sums
from deconfounder.numerics.projection import unexplained


@dataclass(frozen=True, eq=False)
class Balance:
    weights: Floats  # (rows,)
    differences: Floats  # (2, controls and covariates): standardised, before and after
    beyond_chance: list[float]  # the controls' root mean square, before and after


def _remaining(
    rows: TwoGroups,
    effect: GroupEffect,
    controls: Floats,
    measures: FactorScores,
    clusters: Ints | None,
) -> tuple[Floats, Floats]:
    """What is left of each control's difference, and its standard error.

    Weights made from a control lean on its own noise, so each half is judged by the other's.
    """
    after, error = np.empty((2, controls.shape[1]))
    for part, scores, weights in zip(
        measures.parts, measures.scores, effect.weights_by_half, strict=True
    ):
        part = part[part < controls.shape[1]]
        design, contrast = rows.design(scores), rows.target_shares - weights
        terms = controls[:, part]
        after[part] = contrast @ terms
        # The covariates keep their own units, so a small singular value may be real.
        terms = unexplained(terms, design, rcond=1e-15) * contrast[:, None]
        error[part] = np.linalg.norm(cluster_sums(terms, clusters), axis=0)
    return after, error


def is_unbalanced(
    study: Study, rows: TwoGroups, effect: GroupEffect, measures: FactorScores
) -> bool:
    """Whether the groups still differ on the controls, clearly and by a real share."""
    controls = study.values["controls"]
    after, error = _remaining(rows, effect, controls, measures, study.clusters)
    before = rows.target_shares @ controls - controls[~rows.target].mean(axis=0)
    sd = controls.std(axis=0)
    is_clear = np.sum((after / (error + 1e-6 * sd)) ** 2) > 1.5 * chdtri(len(after), 1e-3)
    return bool(is_clear and np.linalg.norm(after / sd) > 0.25 * np.linalg.norm(before / sd))


def measure_balance(
    study: Study, rows: TwoGroups, effect: GroupEffect, measures: FactorScores
) -> Balance:
    controls, weights = study.values["controls"], np.mean(effect.weights_by_half, axis=0)
    columns = np.hstack([controls, study.covariates.dense[:, study.projection.kept]])
    plain: Floats = rows.weights * ~rows.target / rows.weights[~rows.target].sum()
    differences = (rows.target_shares - np.array([plain, weights])) @ columns / columns.std(axis=0)
    size, sd = controls.shape[1], controls.std(axis=0)
    differences[1, :size], error = _remaining(rows, effect, controls, measures, study.clusters) / sd
    terms = controls / sd
    for group in (rows.target, ~rows.target):
        terms[group] -= terms[group].mean(axis=0)
    terms *= (rows.target_shares - plain)[:, None]
    chance = np.linalg.norm(cluster_sums(terms, study.clusters), axis=0)
    # With many noisy controls most of each difference is chance, which no adjustment removes.
    excess = np.mean(differences[:, :size] ** 2 - np.array([chance, error]) ** 2, axis=1)
    return Balance(weights, differences, np.sqrt(np.maximum(excess, 0)).tolist())
