"""Fit a model to every untreated cell, and predict the treated ones from it.

With independent noise this is difference in differences by imputation (Borusyak, Jaravel and
Spiess 2024). The default learns the covariance over the periods instead.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from deconfounder.numerics.arrays import Bools, Floats, Ints, squared_norms
from deconfounder.panels.design import Design, by_group
from deconfounder.panels.estimate import PanelEstimate
from deconfounder.panels.kriging import Precision, of_changes, structural_covariance
from deconfounder.panels.placebos import (
    Placebos,
    Predict,
    comparison_units,
    folds,
    ratio,
    run_placebos,
)
from deconfounder.panels.two_way import ModelOf, TwoWayFit, UnitLevels, fit_two_way, is_moved

_FOLDS = 10
_MOST_PLACEBOS = 500  # clusters, for each cohort
_MOST_STRUCTURAL = 1000  # clusters, to which the structural covariance is fitted
_PRIOR_UNITS = np.array([0.03, 0.5, 5, 15, 50, 150, 500])
# Few units make placebo errors noisy, and too small a count costs more than too large a one.
_LOG_PRIOR = -((np.log(_PRIOR_UNITS / 50) / 1.3) ** 2) / 2


def fit_untreated(design: Design, model_of: ModelOf = UnitLevels) -> TwoWayFit:
    model = model_of(design.untreated, design.weights)
    return fit_two_way(model, design.outcomes, design.covariates, design.baseline, design.clusters)


class _Covariance:
    """The comparison units' own cross-products, plus the structural covariance times the number
    of units that it counts for: an inverse-Wishart prior."""

    def __init__(self, design: Design, fit: TwoWayFit, rows: Ints, held_out: list[Ints], seed: int):
        self.design, self.residuals = design, fit.residuals
        (sample,) = folds(design, rows, 1, _MOST_STRUCTURAL, seed)
        structure = structural_covariance(fit.residuals[sample], design.untreated[sample], fit.path)
        # A treated unit's later cells would only repeat the structure, so donors alone add to it.
        own = slice(design.n_treated, None)
        self.series, self.weights = np.zeros(fit.residuals.shape), np.zeros(len(fit.residuals))
        products = np.zeros(structure.shape)
        if design.n_treated < len(design.units):
            model = Precision.of_changes(structure).given(design.untreated[own], np.ones(1))
            series = model.filled(fit.residuals[own])
            series -= series.mean(axis=1, keepdims=True)
            # Weights between a normal's and a Student's, so that no wild unit decides the matrix.
            spread = squared_norms(np.diff(series)) / np.trace(structure)
            weights = (spread + 4 / series.shape[1] * np.median(spread) + 1e-3) ** -0.5
            weights /= weights.mean()
            self.series[own], self.weights[own] = series - weights @ series / len(series), weights
            changes = np.diff(self.series[own])
            products = (changes.T * weights) @ changes + of_changes(model.unexplained(weights))
            structure *= max(np.trace(products) / len(series) / np.trace(structure), 1e-6)
        self._structure, self._products = structure, products
        errors = [self._placebo_error(count, held_out) for count in _PRIOR_UNITS]
        # Each candidate counts by its prior and the likelihood of its placebos' errors.
        evidence = len(pd.unique(design.clusters[np.concatenate(held_out)])) / 2
        scores = _LOG_PRIOR - evidence * np.log(np.array(errors) + 1e-300)
        shares = np.exp(scores - scores.max())
        self.prior_units = float(np.exp(shares @ np.log(_PRIOR_UNITS) / shares.sum()))
        self.precision = self._precision(self.prior_units)

    def _precision(self, prior_units: float) -> Precision:
        return Precision.of_changes(self._products + prior_units * self._structure)

    def without(self, rows: Ints, precision: Precision | None = None) -> Precision:
        weights, series = self.weights[rows], self.series[rows]
        # The mean moves too. Otherwise the rest would still add up to minus these rows.
        shift = weights @ series / np.sqrt(max(self.weights.sum() - weights.sum(), 1e-9))
        return (precision or self.precision).without(
            np.vstack([series * np.sqrt(weights[:, None]), shift])
        )

    def _placebo_error(self, prior_units: float, held_out: list[Ints]) -> float:
        """The mean square of the held-out donors' effects, each with one treated unit's pattern."""
        design, precision, squares = self.design, self._precision(prior_units), 0.0
        for rows in held_out:
            like = pd.factorize(design.clusters[rows])[0] + rows[0]
            like = like * 7919 % design.n_treated
            untreated, treated = (
                design.untreated[rows] & cells[like] for cells in (design.untreated, design.treated)
            )
            usable = untreated.any(axis=1) & (rows >= design.n_treated)
            if usable.any():
                model = self.without(rows, precision).given(untreated[usable], np.ones(1))
                series = self.series[rows[usable]]
                totals = ((series - model.filled(series)) * treated[usable]).sum(axis=1)
                squares += self.weights[rows[usable]] @ totals**2
        return squares


def _centred(placebos: Placebos) -> Placebos:
    """About their own mean, since treated units' earlier cells also move the period effects."""
    gaps = placebos.gaps.copy()
    for cohort in np.unique(placebos.cohort):
        own = gaps[rows := placebos.cohort == cohort]
        counts = np.count_nonzero(~np.isnan(own), axis=0)
        gaps[rows] = (own - ratio(np.nansum(own, axis=0), counts)) * np.sqrt(
            ratio(counts, counts - 1)
        )
    return replace(placebos, gaps=gaps)


def _predictor(design: Design, fit: TwoWayFit, model_of: ModelOf) -> Predict:
    def predict(rows: Ints, untreated: Bools, _: Bools) -> Floats:
        return model_of(untreated, design.weights[rows]).gaps(fit.residuals[rows])

    return predict


def impute(design: Design, learns_covariance: bool, seed: int) -> PanelEstimate:
    own, summaries = slice(design.n_treated), design.summaries
    rows, covariance = comparison_units(design), None
    # Treated units would put a step in the first fit's period effects where they drop out of it.
    trust = np.where(np.bincount(rows, minlength=len(design.units)), 1, 1e-6)[:, None]
    fit = fit_untreated(
        replace(design, weights=design.weights * trust) if learns_covariance else design
    )
    held_out = folds(design, rows, _FOLDS if learns_covariance else 1, _MOST_PLACEBOS, seed)
    model_of: ModelOf = UnitLevels
    # With slopes or gaps the least-squares fit is a rough one, so the covariance is learnt twice.
    for _ in range(
        learns_covariance * (1 + (len(fit.kept) > 0 or not design.untreated[rows].all()))
    ):
        covariance = _Covariance(design, fit, rows, held_out, seed)
        fit = fit_untreated(design, model_of := covariance.precision.given)

    def unseen(rows: Ints) -> ModelOf:
        return covariance.without(rows).given if covariance else UnitLevels

    model = model_of(design.untreated[own], design.weights[own])
    everywhere = fit.periods.model.gaps(fit.residuals)
    gaps = np.where(design.seen[own], everywhere[own], np.nan)
    placebos = _centred(
        run_placebos(design, held_out, lambda rows: _predictor(design, fit, unseen(rows)))
    )

    # Each unit's first-order effect on each summary's prediction, through the period effects.
    gradients = [model.gradient(summaries, column[own]) for column in design.baseline.T]
    responses = np.split(fit.periods.solve(np.hstack(gradients).T), len(gradients))
    scores = fit.periods.model.scores(fit.residuals)
    influence = scores @ responses[0]
    for column, response in zip(design.baseline.T[1:], responses[1:], strict=True):
        influence += column[:, None] * (scores @ response)
    cells = fit.periods.model.scores(design.baseline @ np.array([each[:, 0] for each in responses]))
    later = (gradients[0][0] > 1e-12) & design.treated.any(axis=0)
    unit_weights = cells @ later / max(gradients[0][0] @ later, 1e-300)
    if covariance:
        # And through the covariance, which makes the prediction follow donors like the treated.
        shares = summaries.shares[:, 0]
        likeness = shares @ covariance.precision.given(design.untreated[own], np.ones(1)).scores(
            fit.residuals[own]
        )
        tilts = covariance.weights * (covariance.series @ likeness)
        unit_weights += tilts
        # A placebo already has this error for one cluster.
        common = np.sqrt(np.maximum(1 - squared_norms(by_group(shares, design.clusters[own])), 0))
        influence += common * tilts[:, None] * (covariance.series @ gradients[0].T)
        influence *= _optimism(
            design,
            placebos,
            run_placebos(
                design, [np.concatenate(held_out)], lambda _: _predictor(design, fit, model_of)
            ),
        )
    influence = by_group(influence, design.clusters)
    if len(fit.kept):
        influence += fit.slope_errors @ np.array(
            [summaries.means(model.gaps(x[own])) for x in fit.covariates]
        )

    # Each baseline covariate uses up a donor in every period.
    donors = design.most_controls
    inflation = (donors - 1) / (donors - design.baseline.shape[1])
    shares = by_group(summaries.shares, design.clusters[own])
    spread = by_group(summaries.by_unit(gaps), design.clusters[own]) - shares * summaries.means(
        gaps
    )
    spread /= np.sqrt(np.maximum(1 - shares, 1e-9))
    donors_variance = inflation * squared_norms(influence.T)
    crossed = np.einsum("gs,gs->s", spread, spread - 2 * influence[: len(spread)])
    return PanelEstimate(
        gaps=gaps,
        placebos=replace(placebos, gaps=placebos.gaps * np.sqrt(inflation)),
        groups=pd.factorize(design.clusters[own] * design.on.shape[1] + design.starts)[0],
        donors_variance=donors_variance,
        resampled_variance=np.maximum(donors_variance + crossed, 0),
        unseen_share=design.controls**-2,
        earlier_gaps=everywhere,
        are_forecasts=learns_covariance,
        unit_weights=unit_weights,
        time_weights=summaries.period_shares[0] - gradients[0][0],
        effect_without=_refitter(design, unseen),
        kept=fit.kept,
        prior_units=covariance.prior_units if covariance else None,
    )


def _optimism(design: Design, held_out: Placebos, fitted: Placebos) -> float:
    """How much larger the donors' effects are when the covariance has not seen them."""
    sizes = [
        np.linalg.norm(np.nansum(each.gaps * design.treated[each.like], axis=1))
        for each in (held_out, _centred(fitted))
    ]
    return max(float(sizes[0] / sizes[1]), 1.0) if sizes[1] > 0 else 1.0


def _refitter(design: Design, unseen: Callable[[Ints], ModelOf]) -> Callable[[int], float]:
    def effect_without(unit: int) -> float:
        # A treated unit stays as such, and only stops being a control.
        own, model_of = slice(design.n_treated), unseen(np.array([unit]))
        weights = design.weights * (np.arange(len(design.units)) != unit)[:, None]
        fit = fit_untreated(replace(design, weights=weights), model_of)
        model = model_of(design.untreated[own], design.weights[own])

        def effect(values: Floats) -> Floats:
            return design.summaries.means(model.gaps(values[own]))[:1]

        is_needed = is_moved(effect(fit.periods.undetermined()))[0]
        return np.nan if is_needed else float(effect(fit.residuals)[0])

    return effect_without
