"""From the rows to the effect on the treated, the average effect, and the evidence for them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.confounding.naive import StandardErrors, choose_errors, labels, regress_outcomes
from deconfounder.controls.outcomes.balance import Balance, is_unbalanced, measure_balance
from deconfounder.controls.outcomes.effects import (
    GroupEffect,
    corrected_effect,
    margin_of_error,
    published_effect,
)
from deconfounder.controls.outcomes.scores import FactorScores, factor_scores
from deconfounder.controls.outcomes.split_controls import TwoGroups
from deconfounder.data.study import Study
from deconfounder.errors import InputError
from deconfounder.factors.catalogue import resolve_model
from deconfounder.numerics.arrays import Bools
from deconfounder.numerics.blocks import blas_for
from deconfounder.numerics.families import Families
from deconfounder.wording import counted


@dataclass(frozen=True, eq=False)
class ControlsFit:
    naive: StandardErrors
    scores: FactorScores
    is_weighted: bool  # by the odds of treatment, and not by regression
    is_treated: Bools
    on_treated: GroupEffect
    averages: pd.DataFrame  # on the treated and, if the rows allow, on the untreated and on all
    balance: Balance


def _rows(study: Study) -> TwoGroups:
    if study.prevalence is None:
        raise InputError(
            f"Treatment {study.names['treatment'][0]!r} must have two values. For a dose, use "
            "`many_outcomes` with the controls as nulls."
        )
    treatment = study.values["treatment"][:, 0]
    covariates = study.covariates.expanded(study.projection.kept)
    return TwoGroups(
        y=study.values["outcome"][:, 0],
        target=treatment == treatment.max(),
        covariates=(covariates - covariates.mean(axis=0)) / covariates.std(axis=0),
        weights=study.projection.root_weights**2,
    )


def fit_controls(
    study: Study, model: Any, rank: Any, published: bool, adjustment: str, level: float, seed: int
) -> ControlsFit:
    rows, index = _rows(study), labels(study.names["treatment"], "treatment")
    slopes = regress_outcomes(study, "outcome").slopes
    errors = choose_errors(study, slopes, "auto", index)
    with blas_for(len(study.names["controls"])):
        measures = factor_scores(study, *resolve_model(model, rank), published, seed)
    is_real = Families.of(study.values["outcome"]).is_normal[0]
    weighting = not (is_real or published) if adjustment == "auto" else adjustment == "weighting"

    def effect_on(group: TwoGroups) -> GroupEffect | None:
        others = group.design()[~group.target]
        # The other group must have rows to spare, and every level that the target has.
        if (
            len(others) < 2 * (others.shape[1] + measures.rank) + 5
            or np.linalg.matrix_rank(others) < others.shape[1]
            or not np.ptp(group.y[~group.target])
        ):
            return None
        if published:
            return published_effect(group, measures.scores[0], weighting, study.clusters, level)
        effect = corrected_effect(group, measures, weighting, study.clusters, level)
        if measures.is_incomplete or is_unbalanced(study, group, effect, measures):
            return replace(effect, low=-np.inf, high=np.inf, failure="unbalanced")
        if weighting and not effect.is_tilted:
            return replace(effect, low=-np.inf, high=np.inf, failure="no_overlap")
        return effect

    if (treated := effect_on(rows)) is None:
        raise InputError(
            f"The {counted(np.sum(~rows.target), 'untreated row')} are too few for "
            f"{counted(measures.rank, 'factor')} and "
            f"{counted(rows.covariates.shape[1], 'covariate column')}, or the outcome does not "
            "vary among them, or a covariate varies only among the treated."
        )
    ranges = {"on the treated": (treated.estimate, treated.low, treated.high)}
    if untreated := effect_on(replace(rows, target=~rows.target)):
        ranges["on the untreated"] = (-untreated.estimate, -untreated.high, -untreated.low)
        ranges["average"] = _average(rows, treated, untreated, study, level)
    averages = pd.DataFrame.from_dict(ranges, "index", columns=["estimate", "low", "high"])
    averages = averages.rename_axis("effect") / np.ptp(study.values["treatment"])
    balance = measure_balance(study, rows, treated, measures)
    return ControlsFit(errors, measures, weighting, rows.target, treated, averages, balance)


def _average(
    rows: TwoGroups, treated: GroupEffect, untreated: GroupEffect, study: Study, level: float
) -> tuple[float, float, float]:
    share = float(np.average(rows.target, weights=rows.weights))
    estimate = share * treated.estimate - (1 - share) * untreated.estimate
    influence = share * treated.influence - (1 - share) * untreated.influence
    influence += (
        rows.weights * (rows.target - share) / len(rows.y) * (treated.estimate + untreated.estimate)
    )
    extra = share**2 * treated.extra_variance + (1 - share) ** 2 * untreated.extra_variance
    half = margin_of_error(influence, study.clusters, level, extra)
    if all(not each.is_weak and np.isfinite(each.low) for each in (treated, untreated)):
        return estimate, estimate - half, estimate + half
    low = share * treated.low - (1 - share) * untreated.high
    high = share * treated.high - (1 - share) * untreated.low
    return estimate, min(low, estimate - half), max(high, estimate + half)
