"""Select the cells, run the estimator, and check it."""

from dataclasses import dataclass

import numpy as np

from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats, Ints, squared_norms
from deconfounder.numerics.blocks import serial_blas
from deconfounder.panels import diagnostics
from deconfounder.panels.design import (
    CellSelection,
    Design,
    any_of,
    require_pattern,
    select_cells,
)
from deconfounder.panels.drift import DriftBounds, earlier_trend, mean_horizon, with_shared_misfit
from deconfounder.panels.estimate import PanelEstimate
from deconfounder.panels.imputation import impute
from deconfounder.panels.reading import Panel
from deconfounder.panels.resampling import synthesise
from deconfounder.panels.two_way import UnitLevels, fit_two_way
from deconfounder.panels.uncertainty import Uncertainty, measure_uncertainty
from deconfounder.report.progress import announce
from deconfounder.wording import listed


@dataclass(frozen=True, kw_only=True, eq=False)
class PanelFit:
    """Units are numbered as in the design."""

    method: str
    selection: CellSelection
    estimate: PanelEstimate
    means: Floats  # of the gaps, for each of the design's summaries
    uncertainty: Uncertainty
    bounds: DriftBounds
    naive: tuple[float, float]
    donors: Ints  # any unit that serves as one, by the size of its weight
    without: dict[int, float]  # the estimate without each of the heaviest
    earlier_fit: diagnostics.EarlierFit | None
    in_time: diagnostics.TimePlacebo | None
    dominant_cells: list[Ints]

    @property
    def design(self) -> Design:
        return self.selection.design


def _naive(panel: Panel, design: Design) -> tuple[float, float, Floats]:
    """Two-way fixed effects, and its residuals. Errors cannot be clustered on one treated unit."""
    model, ones = UnitLevels(design.seen, design.weights), design.baseline[:, :1]
    columns = np.concatenate([design.covariates, design.treated[None]])
    fit = fit_two_way(model, design.outcomes, columns, ones, design.clusters)
    df = np.count_nonzero(design.seen) - sum(design.seen.shape) + 1 - len(fit.kept)
    if len(design.covariates) not in fit.kept or df < 2:
        raise InputError(
            f"The covariates, units and periods determine {panel.treatment!r}, or leave no error "
            "to measure."
        )
    scores = model.scores(fit.residuals)
    variance = squared_norms(fit.slope_errors[:, -1])
    if not design.clusters[: design.n_treated].any():
        noise = np.vdot(scores, model.gaps(fit.residuals)) / df
        variance = noise * np.linalg.inv(fit.information)[-1, -1]
    return float(fit.slopes[-1]), float(np.sqrt(variance)), scores


def _require_slopes(panel: Panel, selection: CellSelection, kept: Ints) -> None:
    """A covariate that the predictions need must have a slope, and one whose error shows."""
    design, lost = selection.design, np.zeros(0, int)
    if len(kept) < len(design.covariates):
        model = UnitLevels(design.seen, design.weights)
        fit = fit_two_way(
            model, design.outcomes, design.covariates, design.baseline, design.clusters
        )
        lost = np.setdiff1d(fit.kept, kept)
    for at in kept:
        varies = np.flatnonzero(any_of(design.covariates[at] != 0))
        if len(varies) == 1 and varies[0] < design.n_treated:
            lost = np.append(lost, at)
    if len(lost):
        raise InputError(
            f"Covariate {panel.covariate_names[selection.varying[lost[0]]]!r} varies over time "
            f"only in treated units, as {panel.treatment!r} does, so the donors cannot tell their "
            "effects apart. Leave it out if it has no effect, or keep only periods in which it is "
            "constant."
        )


def fit_panel(
    panel: Panel, method: str, rank: object, inference: str, level: float, seed: int
) -> PanelFit:
    if rank != "auto" and method != "factor":
        raise InputError("`rank` belongs to `method='factor'`.")
    imputes = method in ("kriging", "did")
    with serial_blas():
        selection = select_cells(panel, uses_baseline=imputes)
        design = selection.design
        announce("Estimating")
        if imputes:
            estimate = impute(design, method == "kriging", seed)
        else:
            require_pattern(panel, design, method)
            estimate = synthesise(design, method, rank, seed)
        if (apart := any_of(np.isnan(estimate.gaps) & design.treated[: design.n_treated])).any():
            raise InputError(
                "No chain of never-treated donors that overlap in time joins the periods of "
                f"{listed(panel.units[design.units[np.flatnonzero(apart)]])}. Add donors that span "
                "them, or use the default method."
            )
        _require_slopes(panel, selection, estimate.kept)
        naive, naive_se, residuals = _naive(panel, design)
        uncertainty = measure_uncertainty(design, estimate, inference)
        means, sizes = (
            design.summaries.means(estimate.gaps),
            np.abs(estimate.unit_weights).round(12),
        )
        donors = np.flatnonzero((sizes > 1e-9) | (np.arange(len(sizes)) >= design.n_treated))
        donors = donors[np.argsort(design.units[donors])]
        donors = donors[np.argsort(-sizes[donors], kind="stable")]
        announce("Checking")
        trend = earlier_trend(design, estimate, uncertainty, inference)
        if trend and estimate.are_forecasts:
            uncertainty = with_shared_misfit(uncertainty, trend)
        bounds = DriftBounds(
            effect=means[0],
            se=uncertainty.se[0],
            df=uncertainty.df[0],
            level=level,
            horizon=mean_horizon(design),
            trend=trend,
        )
        return PanelFit(
            method=method,
            selection=selection,
            estimate=estimate,
            means=means,
            uncertainty=uncertainty,
            bounds=bounds,
            naive=(naive, naive_se),
            donors=donors,
            without=diagnostics.leave_one_out(estimate, donors),
            earlier_fit=diagnostics.earlier_fit(design, estimate, uncertainty),
            in_time=None
            if imputes
            else diagnostics.placebo_in_time(design, method, estimate.rank, seed),
            dominant_cells=diagnostics.dominant_cells(design, residuals),
        )
