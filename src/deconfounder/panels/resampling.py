"""Run a published estimator, and again on placebos and without some units."""

from dataclasses import replace

import numpy as np
import pandas as pd

from deconfounder.data.arguments import rank_or_auto
from deconfounder.numerics.arrays import Bools, Floats, Ints, squared_norms
from deconfounder.panels import synthetic
from deconfounder.panels.design import Design, by_group
from deconfounder.panels.estimate import PanelEstimate
from deconfounder.panels.imputation import fit_untreated
from deconfounder.panels.placebos import Placebos, Predict, folds, ratio, run_placebos
from deconfounder.panels.synthetic import Estimator, Synthesis, Synthetic, factor_estimator
from deconfounder.panels.two_way import TwoWayFit
from deconfounder.report.progress import announce

_WEIGHTINGS = {
    "sc": synthetic.synthetic_control,
    "sdid": synthetic.synthetic_did,
    "entropy": synthetic.maximum_entropy,
}
_FOLDS = 40  # of the jackknife
_MOST_PLACEBOS = 60  # for each cohort
_MOST_RANKED = 500  # placebos, when one treated unit is ranked among them
_MOST_FACTORS = 5


def _donors(design: Design) -> Ints:
    return np.arange(design.n_treated, len(design.units))


def _without(design: Design, estimator: Estimator, rows: Ints) -> Synthesis:
    donors = np.setdiff1d(_donors(design), rows, assume_unique=True)
    return estimator(design.outcomes[donors], design.untreated[donors])


def _applied(design: Design, synthesis: Synthesis, rows: Ints | slice) -> Synthetic:
    arrays = (design.outcomes, design.untreated, design.treated, design.weights)
    return synthesis(*(each[rows] for each in arrays))


def _means(design: Design, estimator: Estimator, without: Ints) -> Floats:
    found = _applied(design, _without(design, estimator, without), slice(design.n_treated))
    return design.summaries.means(found.gaps)


def _placebos(design: Design, estimator: Estimator, most: int, seed: int) -> Placebos:
    def fit_without(held: Ints) -> Predict:
        synthesis = _without(design, estimator, held)

        def predict(rows: Ints, untreated: Bools, treated: Bools) -> Floats:
            return synthesis(design.outcomes[rows], untreated, treated, design.weights[rows]).gaps

        return predict

    return run_placebos(design, folds(design, _donors(design), most, most, seed), fit_without)


def _jackknife(runs: list[Floats]) -> Floats:
    """A run that leaves nothing to compare is NaN, and does not count."""
    counts = np.count_nonzero(~np.isnan(runs), axis=0)
    squares = np.nansum((runs - ratio(np.nansum(runs, axis=0), counts)) ** 2, axis=0)
    return ratio(squares * (counts - 1), counts, 0)


def _treated_variance(design: Design, synthesis: Synthesis) -> Floats:
    summaries, treated, runs = design.summaries, np.arange(design.n_treated), []
    for rows in folds(design, treated, _FOLDS, len(treated), 0):
        if not len(rest := np.setdiff1d(treated, rows, assume_unique=True)):
            return np.zeros(summaries.count)
        gaps = np.zeros(summaries.shape)
        gaps[rest] = _applied(design, synthesis, rest).gaps
        runs.append(ratio(summaries.means(gaps), summaries.shares[rest].sum(axis=0)))
    return _jackknife(runs)


def _factor_rank(design: Design, rank: object, seed: int) -> int:
    """The one given, or that with the least placebo error."""
    fewest = int(design.untreated[: design.n_treated].sum(axis=1).min())
    largest = max(min(fewest - 2, len(_donors(design)) - 3), 0)
    given = rank_or_auto(rank, largest, "the donors and the shortest pre-treatment period")
    if given is not None:
        return given
    announce("Choosing by placebos")
    errors = []
    for each in range(min(largest, _MOST_FACTORS) + 1):
        found = _placebos(design, factor_estimator(each), _MOST_PLACEBOS, seed)
        errors.append(squared_norms(np.nansum(found.gaps * design.treated[found.like], axis=1)))
    return int(np.argmin(errors))


def _slopes_beside_factors(donors: Design, fit: TwoWayFit, rank: int) -> tuple[Floats, bool]:
    """And whether they settled."""
    covariates, model = donors.covariates[fit.kept], fit.periods.model
    scores = np.array([model.scores(each) for each in fit.covariates])
    solver = np.linalg.solve(fit.information, scores.reshape(len(scores), -1))
    slopes = fit.slopes
    for _ in range(500):
        rest = donors.outcomes - np.tensordot(slopes, covariates, 1)
        fitted = synthetic.two_way_factors(rest, donors.untreated, rank)[0]
        slopes, before = solver @ (donors.outcomes - fitted).ravel(), slopes
        if np.allclose(slopes, before, rtol=1e-7, atol=0):
            break
    step = model.scores(np.tensordot(slopes - before, fit.covariates, 1))
    return slopes, bool(step.std() <= 1e-5 * model.scores(fit.residuals).std())


def synthesise(design: Design, method: str, rank: object, seed: int) -> PanelEstimate:
    """The covariates' slopes are fitted among the donors, and their part is taken out first."""
    own, donors, nobody = slice(design.n_treated), _donors(design), np.zeros(0, int)
    fit = fit_untreated(among := design.take(donors))

    def adjusted(slopes: Floats) -> Design:
        return replace(
            design, outcomes=design.outcomes - np.tensordot(slopes, design.covariates[fit.kept], 1)
        )

    slopes, is_settled, chosen = fit.slopes, True, None
    if method == "factor":
        estimator = factor_estimator(chosen := _factor_rank(adjusted(slopes), rank, seed))
        if chosen and len(slopes):
            slopes, is_settled = _slopes_beside_factors(among, fit, chosen)
        groups = design.cohorts_in_clusters
    else:
        estimator, groups = synthetic.by_cohort(_WEIGHTINGS[method]), pd.factorize(design.starts)[0]
    plain = adjusted(slopes)
    found = _applied(plain, synthesis := _without(plain, estimator, nobody), own)
    means = plain.summaries.means(found.gaps)
    announce("Running placebos")
    # The slopes' variance is carried through by moving them one standard error along each axis.
    axes = np.linalg.qr(fit.slope_errors, mode="r") if len(slopes) else ()
    slopes_variance = sum(
        (_means(adjusted(slopes + a), estimator, nobody) - means) ** 2 for a in axes
    )
    donors_variance = np.zeros(len(means))
    if design.n_treated > 1:
        held_out = folds(design, donors, _FOLDS, len(donors), seed)
        donors_variance = _jackknife([_means(plain, estimator, rows) for rows in held_out])
    # A placebo already has the donors' error for one group.
    common = 1 - squared_norms(by_group(plain.summaries.shares, groups).T)
    gaps = np.where(design.seen[own], found.gaps, np.nan)
    return PanelEstimate(
        gaps=gaps,
        placebos=_placebos(
            plain, estimator, _MOST_RANKED if design.n_treated == 1 else _MOST_PLACEBOS, seed
        ),
        groups=groups,
        donors_variance=np.maximum(common, 0) * donors_variance + slopes_variance,
        resampled_variance=donors_variance + slopes_variance + _treated_variance(plain, synthesis),
        unseen_share=np.zeros(len(means)),
        earlier_gaps=gaps,
        are_fitted=True,
        most_df=_FOLDS - 1,
        unit_weights=np.append(np.zeros(design.n_treated), found.unit_weights),
        time_weights=found.time_weights,
        effect_without=lambda unit: float(_means(plain, estimator, np.array([unit]))[0]),
        kept=fit.kept,
        rank=chosen,
        converged=found.converged,
        slopes_converged=is_settled,
    )
