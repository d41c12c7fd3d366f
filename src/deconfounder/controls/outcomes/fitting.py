"""From the rows to the effect on the treated, the average effect, and the evidence for them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.confounding.naive import StandardErrors, choose_errors, labels, regress_outcomes
from deconfounder.controls.outcomes.balance import Balance, is_unbalanced, measure_balance
from deconfounder.controls.outcomes.effects import (
    GroupEffect,
    effect_from_halves,
    effect_from_log,
    margin_of_error,
)
from deconfounder.controls.outcomes.published import (
    Family,
    check_factor_model,
    check_outcome_model,
    g_formula,
    inverse_propensity,
)
from deconfounder.controls.outcomes.scores import FactorScores, factor_scores, share_scores
from deconfounder.controls.outcomes.shares import chance_of_tastes, is_curved, thin_rows
from deconfounder.controls.outcomes.split_controls import TwoGroups
from deconfounder.data.arguments import one_of
from deconfounder.data.columns import varies
from deconfounder.data.study import Study
from deconfounder.errors import InputError
from deconfounder.factors.catalogue import families, is_linear, resolve_model
from deconfounder.numerics.arrays import Bools
from deconfounder.numerics.blocks import blas_for
from deconfounder.numerics.families import Families
from deconfounder.wording import counted


@dataclass(frozen=True, kw_only=True)
class ControlsSettings:
    model: Any
    rank: Any
    is_published: bool
    adjustment: str
    family: Family
    level: float
    seed: int

    @property
    def chooses_shares(self) -> bool:
        """Whether the data decide if the controls are read as a log's shares."""
        return bool(self.model == "auto") and not self.is_published


@dataclass(frozen=True, kw_only=True, eq=False)
class ControlsFit:
    naive: StandardErrors
    scores: FactorScores
    is_weighted: bool  # by the odds of treatment, and not by regression
    is_treated: Bools
    on_treated: GroupEffect
    on_untreated: GroupEffect | None
    averages: pd.DataFrame  # on the treated and, if the rows allow, on the untreated and on all
    balance: Balance
    chance: float  # in a log, that the tastes confound and not the entries
    predictive: dict[str, float | None]  # the published method's scores, by what was checked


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


def _measures(study: Study, rows: TwoGroups, settings: ControlsSettings) -> FactorScores:
    model, rank = settings.model, settings.rank
    if isinstance(model, str):
        one_of("model", model, ["auto", *families(), *["shares"] * (not settings.is_published)])
    is_open = model in ("auto", "shares") and not settings.is_published
    if is_open and (shares := share_scores(study, rows, rank, model == "shares")):
        return shares
    return factor_scores(study, *resolve_model(model, rank), settings.is_published, settings.seed)


def without_thin_rows(
    study: Study, settings: ControlsSettings
) -> tuple[Study, FactorScores | None]:
    """A log's rows with two entries or more, and their shares, if the others alone prevent those.

    The linear model would keep every row, and leave the confounding by shares whole.
    """
    controls = study.values["controls"]
    if not settings.chooses_shares or not (count := thin_rows(controls)):
        return study, None
    kept = np.count_nonzero(controls, axis=1) > 1
    if not kept.any() or not len(used := np.flatnonzero(varies(controls[kept]))):
        return study, None
    names = study.names | {"controls": [study.names["controls"][at] for at in used]}
    values = study.values | {"controls": controls[:, used]}
    try:
        rest = replace(study, names=names, values=values).take(kept)
    except InputError:  # the treatment, the outcome or the cluster is the same in all of them
        return study, None
    with blas_for(len(used)):
        shares = share_scores(rest, _rows(rest), settings.rank, False)
    if shares is None:
        return study, None
    note = (
        f"{count:,} of {study.n_rows:,} rows were left out, since under two entries do not show a "
        "row's shares. The effect is that in the others."
    )
    return replace(rest, notes=[*study.notes, note]), shares


def _require_family(study: Study, family: Family) -> None:
    y = study.values["outcome"][:, 0]
    is_wrong = (y < 0) | (y % 1 != 0) | ((y > 1) & (family == "binomial"))
    if family != "gaussian" and is_wrong.any():
        raise InputError(
            f"Outcome {study.names['outcome'][0]!r} is not "
            f"{'0 or 1' if family == 'binomial' else 'a count'} in "
            f"{counted(is_wrong.sum(), 'row')}, as `family={family!r}` needs. Leave `family` out."
        )


def _predictive_scores(
    study: Study, rows: TwoGroups, measures: FactorScores, settings: ControlsSettings
) -> dict[str, float | None]:
    values = np.hstack([study.values["controls"], study.values["outcome"]])
    model, seed = resolve_model(settings.model, settings.rank)[0], settings.seed
    if is_linear(model):
        values = study.projection.residuals(values)
    scores = {"factor": check_factor_model(values, model, measures.rank, seed)}
    if settings.adjustment != "weighting":
        substitute, family = measures.scores[0], settings.family
        scores["outcome"] = check_outcome_model(rows, substitute, family, study.clusters, seed)
    return scores


def fit_controls(
    study: Study, settings: ControlsSettings, shares: FactorScores | None
) -> ControlsFit:
    rows, index = _rows(study), labels(study.names["treatment"], "treatment")
    published, clusters, level = settings.is_published, study.clusters, settings.level
    _require_family(study, settings.family)
    slopes = regress_outcomes(study, "outcome").slopes
    errors = choose_errors(study, slopes, "auto", index)
    with blas_for(len(study.names["controls"])):
        measures = shares or _measures(study, rows, settings)
    chance = chance_of_tastes(rows, measures.log, clusters) if measures.log else 1.0
    weighting = settings.adjustment == "weighting"
    if settings.adjustment == "auto" and not published:
        weighting = not Families.of(study.values["outcome"]).is_normal[0]
        # Balancing a log's many factors costs much precision, so the line must be seen to fail.
        weighting = weighting and (not measures.log or is_curved(rows, measures.log))

    def effect_on(group: TwoGroups) -> GroupEffect | None:
        others = group.design()[~group.target]
        # The other group must have rows to spare, and every level that the target has.
        if (
            len(others) < 2 * (others.shape[1] + measures.rank) + 5
            or np.linalg.matrix_rank(others) < others.shape[1]
            or not np.ptp(group.y[~group.target])
        ):
            return None
        if published and weighting:
            return inverse_propensity(group, measures.scores[0], clusters, level)
        if published:
            return g_formula(group, measures.scores[0], settings.family, clusters, level)
        if measures.log:
            effect = effect_from_log(group, measures.log, chance, weighting, clusters, level)
        else:
            effect = effect_from_halves(group, measures, weighting, clusters, level)
        if measures.is_incomplete or is_unbalanced(study, group, effect, measures):
            return replace(effect, beyond=(np.inf, np.inf), failure="unbalanced")
        if weighting and not effect.is_tilted:
            return replace(effect, beyond=(np.inf, np.inf), failure="no_overlap")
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
    return ControlsFit(
        naive=errors,
        scores=measures,
        is_weighted=weighting,
        is_treated=rows.target,
        on_treated=treated,
        on_untreated=untreated,
        averages=averages,
        balance=measure_balance(study, rows, treated, measures),
        chance=chance,
        predictive=_predictive_scores(study, rows, measures, settings) if published else {},
    )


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
    below = share * treated.beyond[0] + (1 - share) * untreated.beyond[1]
    above = share * treated.beyond[1] + (1 - share) * untreated.beyond[0]
    return estimate, estimate - half - below, estimate + half + above
