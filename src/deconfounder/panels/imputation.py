"""Fit a model to every untreated cell, and predict the treated ones from it.

With independent noise this is difference in differences by imputation (Borusyak, Jaravel and
Spiess 2024). Kriging learns the covariance over the periods instead.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from deconfounder.numerics.arrays import Bools, Floats, Ints, squared_norms
from deconfounder.panels.covariance import PeriodCovariance
from deconfounder.panels.design import Design, by_group, column_counts
from deconfounder.panels.estimate import PanelEstimate
from deconfounder.panels.placebos import (
    Placebos,
    Predict,
    comparison_units,
    folds,
    ratio,
    run_placebos,
)
from deconfounder.panels.two_way import (
    ModelOf,
    SeriesModel,
    TwoWayFit,
    UnitLevels,
    fit_two_way,
    is_moved,
)

_FOLDS = 10
_MOST_PLACEBOS = 500  # clusters, for each cohort

Unseen = Callable[[Ints], ModelOf]  # the model that is learnt without some units


def fit_untreated(design: Design, model_of: ModelOf = UnitLevels) -> TwoWayFit:
    model = model_of(design.untreated, design.weights)
    return fit_two_way(model, design.outcomes, design.covariates, design.baseline, design.clusters)


def _learn(
    design: Design, rows: Ints, held_out: list[Ints], seed: int
) -> tuple[TwoWayFit, PeriodCovariance]:
    # Treated units would put a step in the first fit's period effects where they drop out of it.
    counted = np.where(np.bincount(rows, minlength=len(design.units)), 1, 1e-6)
    fit = fit_untreated(replace(design, weights=design.weights * counted[:, None]))
    # With slopes or gaps that fit is a rough one, so the covariance is learnt twice.
    is_rough = len(fit.kept) > 0 or not design.untreated[rows].all()
    for _ in range(1 + is_rough):
        covariance = PeriodCovariance(design, fit, rows, held_out, seed)
        fit = fit_untreated(design, covariance.precision.given)
    return fit, covariance


def _placebos(design: Design, fit: TwoWayFit, held_out: list[Ints], unseen: Unseen) -> Placebos:
    """About their own mean, since treated units' earlier cells also move the period effects."""

    def fit_without(held: Ints) -> Predict:
        model_of = unseen(held)

        def predict(rows: Ints, untreated: Bools, _: Bools) -> Floats:
            return model_of(untreated, design.weights[rows]).gaps(fit.residuals[rows])

        return predict

    placebos = run_placebos(design, held_out, fit_without)
    for cohort in np.unique(placebos.cohort):
        gaps = placebos.gaps[rows := placebos.cohort == cohort]
        counts = column_counts(~np.isnan(gaps))
        gaps -= ratio(np.nansum(gaps, axis=0), counts)
        placebos.gaps[rows] = gaps * np.sqrt(ratio(counts, counts - 1) * _inflation(design))
    return placebos


def _inflation(design: Design) -> float:
    """Of a variance of residuals, since each baseline covariate uses up a donor in every period."""
    return (design.most_controls - 1) / (design.most_controls - design.baseline.shape[1])


def _optimism(
    design: Design, fit: TwoWayFit, covariance: PeriodCovariance, placebos: Placebos, rows: Ints
) -> float:
    """How much larger the donors' effects are when the covariance has not seen them."""
    unseen, seen = (
        float(np.linalg.norm(np.nansum(each.gaps * design.treated[each.like], axis=1)))
        for each in (placebos, _placebos(design, fit, [rows], lambda _: covariance.precision.given))
    )
    return max(unseen / seen, 1.0) if seen > 0 else 1.0


def _through_periods(
    design: Design, fit: TwoWayFit, gradients: list[Floats]
) -> tuple[Floats, Floats]:
    """(units, summaries): what each unit's residuals add to each prediction. Then its weight, which
    is how far the effect's prediction follows its outcomes in the treated periods."""
    model, later = (
        fit.periods.model,
        (gradients[0][0] > 1e-12) & (column_counts(design.treated) > 0),
    )
    responses = np.split(fit.periods.solve(np.hstack(gradients).T), len(gradients))
    scores = model.scores(fit.residuals)
    influence = scores @ responses[0]
    for column, response in zip(design.baseline.T[1:], responses[1:], strict=True):
        influence += column[:, None] * (scores @ response)
    cells = model.scores(np.dot(design.baseline, [each[:, 0] for each in responses]))
    return influence, cells @ (later / max(gradients[0][0] @ later, 1e-300))


def _through_covariance(
    design: Design, fit: TwoWayFit, covariance: PeriodCovariance, gradient: Floats
) -> tuple[Floats, Floats]:
    """The same for the covariance, which makes the prediction follow donors like the treated."""
    own, shares = slice(design.n_treated), design.summaries.shares[:, 0]
    scores = covariance.precision.given(design.untreated[own], np.ones(1)).scores(
        fit.residuals[own]
    )
    likeness = covariance.series @ (shares @ scores)
    # A placebo already has this error for one cluster.
    common = np.sqrt(np.maximum(1 - squared_norms(by_group(shares, design.clusters[own])), 0))
    influence = common * likeness[:, None] * (covariance.series @ gradient.T)
    return influence, covariance.roots * likeness


def _variances(
    design: Design, fit: TwoWayFit, model: SeriesModel, gaps: Floats, influence: Floats
) -> tuple[Floats, Floats]:
    """Sandwich variances of the predictions, and of the mean gaps."""
    own, summaries = slice(design.n_treated), design.summaries
    influence = by_group(influence, design.clusters)
    if len(fit.kept):
        shifts = [summaries.means(model.gaps(each[own])) for each in fit.covariates]
        influence += fit.slope_errors @ np.array(shifts)
    shares = by_group(summaries.shares, design.clusters[own])
    spread = by_group(summaries.by_unit(gaps), design.clusters[own])
    spread -= shares * (np.ones(len(spread)) @ spread)
    spread /= np.sqrt(1 + 1e-9 - shares)  # as in HC2
    predictions = _inflation(design) * squared_norms(influence.T)
    crossed = np.einsum("gs,gs->s", spread, influence[: len(spread)])
    return predictions, np.maximum(predictions + squared_norms(spread.T) - 2 * crossed, 0)


def _effect_without(design: Design, unit: int, model_of: ModelOf) -> float:
    """A treated unit stays as such, and only stops being a control."""
    own, is_kept = slice(design.n_treated), np.arange(len(design.units)) != unit
    fit = fit_untreated(replace(design, weights=design.weights * is_kept[:, None]), model_of)
    model = model_of(design.untreated[own], design.weights[own])
    effect, doubt = (
        design.summaries.means(model.gaps(values[own]))[0]
        for values in (fit.residuals, fit.periods.undetermined())
    )
    return np.nan if is_moved(doubt) else float(effect)


def impute(design: Design, learns_covariance: bool, seed: int) -> PanelEstimate:
    own, rows, covariance = slice(design.n_treated), comparison_units(design), None
    held_out = folds(design, rows, _FOLDS if learns_covariance else 1, _MOST_PLACEBOS, seed)
    model_of: ModelOf = UnitLevels
    if learns_covariance:
        fit, covariance = _learn(design, rows, held_out, seed)
        model_of = covariance.precision.given
    else:
        fit = fit_untreated(design)

    def unseen(rows: Ints) -> ModelOf:
        return covariance.without(rows).given if covariance else UnitLevels

    model = model_of(design.untreated[own], design.weights[own])
    everywhere = fit.periods.model.gaps(fit.residuals)
    gaps = np.where(design.seen[own], everywhere[own], np.nan)
    placebos = _placebos(design, fit, held_out, unseen)
    gradients = [model.gradient(design.summaries, column[own]) for column in design.baseline.T]
    influence, weights = _through_periods(design, fit, gradients)
    if covariance:
        further, tilts = _through_covariance(design, fit, covariance, gradients[0])
        optimism = _optimism(design, fit, covariance, placebos, np.concatenate(held_out))
        influence, weights = optimism * (influence + further), weights + tilts
    donors_variance, resampled_variance = _variances(design, fit, model, gaps, influence)
    return PanelEstimate(
        gaps=gaps,
        placebos=placebos,
        groups=design.cohorts_in_clusters,
        donors_variance=donors_variance,
        resampled_variance=resampled_variance,
        unseen_share=design.controls**-2,
        earlier_gaps=everywhere,
        are_forecasts=learns_covariance,
        unit_weights=weights,
        time_weights=design.summaries.period_shares[0] - gradients[0][0],
        effect_without=lambda unit: _effect_without(design, unit, unseen(np.array([unit]))),
        kept=fit.kept,
        prior_units=covariance.prior_units if covariance else None,
    )
