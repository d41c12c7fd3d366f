"""Check the design, take out covariates, run the estimator, and run it again on placebos."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from deconfounder.data.arguments import rank_or_auto
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.numerics.blocks import serial_blas
from deconfounder.numerics.projection import Projection
from deconfounder.numerics.regression import regress
from deconfounder.panels import estimators, resampling
from deconfounder.panels.diagnostics import (
    Shortage,
    TimePlacebo,
    dominant_cells,
    leave_one_out,
    placebo_in_time,
)
from deconfounder.panels.estimators import Design, Estimator, Synthetic, by_cohort
from deconfounder.panels.reading import Panel
from deconfounder.panels.uncertainty import Uncertainty, measure_uncertainty
from deconfounder.report.progress import announce
from deconfounder.wording import counted, listed

_WEIGHTINGS = {
    "sc": estimators.synthetic_control,
    "sdid": estimators.synthetic_did,
    "entropy": estimators.maximum_entropy,
}
_ALLOW_GAPS = ("did", "factor")


@dataclass(frozen=True, eq=False)
class CovariateAdjustment:
    outcomes: Floats  # less the covariates' part
    kept: Ints  # the covariates that vary enough among the donors
    converged: bool = True


@dataclass(frozen=True, kw_only=True, eq=False)
class PanelFit:
    method: str
    rank: int | None
    shares: Floats | None  # of each estimator, in the blend that auto chose
    donors: Ints  # positions among the units
    treated: Ints
    adjustment: CovariateAdjustment
    design: Design  # of the adjusted outcomes
    synthetic: Synthetic
    naive: tuple[float, float]
    uncertainty: Uncertainty
    weights: pd.Series  # of the donors over all treated cells, the heaviest first
    time_weights: Floats
    without: pd.Series  # the estimate without each of the heaviest donors
    in_time: TimePlacebo | Shortage
    dominant_cells: list[Ints]


def _split_units(panel: Panel, method: str) -> tuple[Ints, Ints]:
    """The donors and the treated units, in an order that their names cannot change."""
    periods, missing = len(panel.periods), np.isnan(panel.outcomes)
    order = np.argsort(np.nansum(panel.outcomes, axis=1), kind="stable")
    donors, treated = order[panel.starts[order] == periods], order[panel.starts[order] < periods]
    if not len(treated):
        raise InputError(
            f"There is no treated unit: {panel.treatment!r} is never 1 in these periods."
        )
    if len(donors) < 3:
        raise InputError(
            f"There {'is no donor' if not len(donors) else 'are too few donors'}: "
            f"{counted(len(donors), 'unit')} never treated, and placebos need 3. Add some, or end "
            "the data before the last units start."
        )
    needed, period = 1 if method == "did" else 2, "pre-treatment period"
    for unit in treated:
        if (early := np.sum(~missing[unit, : panel.starts[unit]])) < needed:
            has = f"only {counted(early, period)}" if early else f"no {period}"
            raise InputError(
                f"Unit {listed([panel.units[unit]])} has {has}, and this method needs {needed}. "
                "Leave it out."
            )
    if missing.any() and method not in _ALLOW_GAPS:
        raise InputError(
            f"There is no outcome for {panel.cell(*np.argwhere(missing)[0])} "
            f"({counted(missing.sum(), 'gap')} in all). Fill the gaps, leave those units out, or "
            "use the method 'factor' or 'did', which allow them."
        )
    if (empty := missing[donors].all(axis=0)).any():
        raise InputError(
            f"No donor has an outcome in period {panel.periods[int(empty.argmax())]}. Leave it out."
        )
    if (unseen := missing.all(axis=1)).any():
        raise InputError(
            f"Unit {listed(panel.units[unseen])} has no outcome in any period. Leave it out."
        )
    return donors, treated


def _two_way(cells: Floats, dense: Floats) -> Projection:
    return Projection(dense, list(np.nonzero(cells)))


def _naive(panel: Panel) -> tuple[float, float]:
    """Two-way fixed effects. Errors cannot be clustered on a single treated unit."""
    seen = ~np.isnan(panel.outcomes)
    projection = _two_way(seen, panel.covariates[seen])
    flags = np.arange(len(panel.periods)) >= panel.starts[:, None]
    treatment, y = np.hsplit(
        projection.residuals(np.column_stack([flags[seen], panel.outcomes[seen]])), 2
    )
    if np.linalg.norm(treatment) < 1e-6 or seen.sum() - projection.rank < 2:
        raise InputError(
            f"The covariates, units and periods determine {panel.treatment!r}, or leave no error "
            "to measure."
        )
    is_clustered = flags.any(axis=1).sum() > 1
    slopes = regress(treatment, y, projection, np.nonzero(seen)[0] if is_clustered else None).slopes
    se = slopes.robust if is_clustered else slopes.classical
    return float(slopes.estimate[0]), float(se[0])


def _adjusted(panel: Panel, donors: Ints, rank: int) -> CovariateAdjustment:
    """The outcomes less the covariates' part, fitted among the donors beside any factors."""
    if not panel.covariate_names:
        return CovariateAdjustment(panel.outcomes, donors[:0])
    y, x = panel.outcomes[donors], panel.covariates[donors]
    seen = ~np.isnan(y)
    kept = _two_way(seen, x[seen]).kept
    everywhere = ~np.isnan(panel.outcomes)
    if len(lost := np.setdiff1d(_two_way(everywhere, panel.covariates[everywhere]).kept, kept)):
        raise InputError(
            f"Covariate {panel.covariate_names[lost[0]]!r} varies over time only in treated units, "
            f"as {panel.treatment!r} does, so the donors cannot tell their effects apart. Leave it "
            "out if it has no effect, or keep only periods in which it is constant."
        )
    projection = _two_way(seen, x[seen][:, :0])
    solver = np.linalg.pinv(projection.residuals(x[seen][:, kept]))
    slopes = before = solver @ y[seen]
    for _ in range(500 if rank and len(kept) else 0):
        fitted = estimators.two_way_factors(y - x[..., kept] @ slopes, rank)[0]
        slopes, before = solver @ (y - fitted)[seen], slopes
        if np.allclose(slopes, before, rtol=1e-7, atol=0):
            break
    last_step = np.std(x[seen][:, kept] @ (slopes - before))
    is_moving = last_step > 1e-5 * np.std(projection.residuals(y[seen][:, None]))
    return CovariateAdjustment(
        panel.outcomes - panel.covariates[..., kept] @ slopes, kept, not is_moving
    )


def _estimator(
    design: Design, method: str, rank: int | None, seed: int
) -> tuple[Estimator, Floats | None, int | None]:
    """With the shares of a blend, and the rank of any factor estimator."""
    if method in _WEIGHTINGS:
        return by_cohort(_WEIGHTINGS[method]), None, None
    if method == "did":
        return estimators.factor_estimator(0), None, None
    announce("Choosing by placebos")
    if method == "factor":
        rank = resampling.choose_factor_rank(design, seed) if rank is None else rank
        return estimators.factor_estimator(rank), None, rank
    estimator, shares, rank = resampling.choose_blend(design, seed)
    return estimator, shares, rank if shares[-1] else None


def fit_panel(panel: Panel, method: str, rank: object, inference: str, seed: int) -> PanelFit:
    donors, treated = _split_units(panel, method)
    if rank != "auto" and method != "factor":
        raise InputError("`rank` belongs to `method='factor'`.")

    def design_of(outcomes: Floats) -> Design:
        return Design(outcomes[donors], outcomes[treated], panel.starts[treated])

    design = design_of(panel.outcomes)
    if not design.after.any():
        raise InputError("No treated unit has an outcome after its start.")
    if (apart := resampling.disconnected(design)).any():
        raise InputError(
            f"No chain of donors that overlap in time joins the periods of "
            f"{listed(panel.units[treated[apart]])}, so the trend between them is unknown. Add "
            "donors that span them."
        )
    limits = "the donors and the shortest pre-treatment period"
    given = rank_or_auto(rank, resampling.largest_factor_rank(design), limits)
    with serial_blas():
        adjustment = _adjusted(panel, donors, 0)
        estimator, shares, chosen = _estimator(design_of(adjustment.outcomes), method, given, seed)
        if method == "factor" and chosen:
            adjustment = _adjusted(panel, donors, chosen)
        design = design_of(adjustment.outcomes)
        synthetic = estimator(design)
        if not chosen and np.isnan(design.donors).any():
            synthetic = replace(synthetic, unit_weights=estimators.did_weights(design))
        cells = design.after.sum(axis=1) / design.after.sum()
        weights, names = cells @ synthetic.unit_weights, panel.units[donors]
        order = np.lexsort((donors, -weights.round(12)))
        announce("Running placebos")
        naive, uncertainty = _naive(panel), measure_uncertainty(design, estimator, inference, seed)
        without = leave_one_out(design, estimator, weights, order)
        return PanelFit(
            method=method,
            rank=chosen,
            shares=shares,
            donors=donors,
            treated=treated,
            adjustment=adjustment,
            design=design,
            synthetic=synthetic,
            naive=naive,
            uncertainty=uncertainty,
            weights=pd.Series(weights[order], names[order], name="weight"),
            time_weights=(cells @ synthetic.time_weights)[: design.starts.max()],
            without=pd.Series(list(without.values()), names[list(without)], float, "estimate"),
            in_time=placebo_in_time(design, estimator, chosen or 0),
            dominant_cells=dominant_cells(panel),
        )
