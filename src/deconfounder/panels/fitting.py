"""Check the design, take out covariates, run the estimator, and run it again on placebos."""

from dataclasses import dataclass, replace

import numpy as np

from deconfounder.data.arguments import rank_or_auto
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.numerics.blocks import serial_blas
from deconfounder.numerics.projection import Projection
from deconfounder.numerics.regression import regress
from deconfounder.panels import estimators, resampling
from deconfounder.panels.estimators import Design, Estimator, Synthetic, by_cohort
from deconfounder.panels.reading import Panel
from deconfounder.panels.uncertainty import Uncertainty, measure_uncertainty
from deconfounder.report.progress import announce
from deconfounder.wording import counted, listed, named, percent

_WEIGHING = {
    "sc": ("Synthetic control", estimators.synthetic_control),
    "sdid": ("Synthetic difference in differences", estimators.synthetic_did),
    "entropy": ("Weights of maximum entropy", estimators.maximum_entropy),
}
_ALLOW_GAPS = ("did", "factor")


@dataclass(frozen=True, kw_only=True, eq=False)
class PanelFit:
    method: str
    description: str
    rank: int | None
    donors: Ints  # positions among the units
    treated: Ints
    design: Design  # of the outcomes less the covariates' part
    estimator: Estimator
    synthetic: Synthetic
    naive: tuple[float, float]
    uncertainty: Uncertainty
    notes: list[str]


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
    needed = 1 if method == "did" else 2
    for unit in treated:
        if (early := np.sum(~missing[unit, : panel.starts[unit]])) < needed:
            has = (
                f"only {counted(early, 'pre-treatment period')}"
                if early
                else "no pre-treatment period"
            )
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
    return float(slopes.estimate[0]), float(
        (slopes.robust if is_clustered else slopes.classical)[0]
    )


def _adjusted(panel: Panel, donors: Ints, rank: int) -> tuple[Floats, list[str]]:
    """The outcomes less the covariates' part, fitted among the donors beside any factors."""
    if not panel.covariate_names:
        return panel.outcomes, []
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
    notes = (
        [f"Adjusted for {named(panel.covariate_names[at] for at in kept)}."] if len(kept) else []
    )
    if np.std(x[seen][:, kept] @ (slopes - before)) > 1e-5 * np.std(
        projection.residuals(y[seen][:, None])
    ):
        notes.append(
            "The covariates' slopes had not settled when their fit stopped: the factors can nearly "
            "stand in for them. Try a lower `rank`, or leave them out."
        )
    if dropped := [name for at, name in enumerate(panel.covariate_names) if at not in kept]:
        notes.append(
            "Dropped, since among the donors they vary only by unit, by period or with other "
            f"covariates: {named(dropped)}."
        )
    return panel.outcomes - panel.covariates[..., kept] @ slopes, notes


def _estimator(
    design: Design, method: str, rank: int | None, seed: int
) -> tuple[Estimator, str, int | None]:
    if method in _WEIGHING:
        return by_cohort(_WEIGHING[method][1]), _WEIGHING[method][0], None
    if method == "did":
        return estimators.factor_estimator(0), "Difference in differences", None
    announce("Choosing by placebos")
    if method == "factor":
        rank = resampling.choose_factor_rank(design, seed) if rank is None else rank
        return (
            estimators.factor_estimator(rank),
            f"The factor estimator, with {counted(rank, 'factor')}",
            rank,
        )
    estimator, shares, rank = resampling.choose_blend(design, seed)
    names = (
        "synthetic difference in differences",
        "its ridge correction",
        "its fit to recent periods",
        f"the factor estimator with {counted(rank, 'factor')}",
    )
    parts = [
        f"{name} ({percent(share)})" for name, share in zip(names, shares, strict=True) if share
    ]
    return estimator, f"Chosen by placebo error: {named(parts)}", rank if shares[-1] else None


def fit_panel(panel: Panel, method: str, rank: object, inference: str, seed: int) -> PanelFit:
    donors, treated = _split_units(panel, method)
    if rank != "auto" and method != "factor":
        raise InputError("`rank` belongs to `method='factor'`.")

    def design_of(outcomes: Floats) -> Design:
        return Design(outcomes[donors], outcomes[treated], panel.starts[treated])

    design = design_of(panel.outcomes)
    if not design.after.any():
        raise InputError("No treated unit has an outcome after its start.")
    if (apart := resampling.unlinked(design)).any():
        raise InputError(
            f"No chain of donors that overlap in time joins the periods of "
            f"{listed(panel.units[treated[apart]])}, so the trend between them is unknown. Add "
            "donors that span them."
        )
    given = rank_or_auto(
        rank,
        resampling.largest_factor_rank(design),
        "the donors and the shortest pre-treatment period",
    )
    with serial_blas():
        outcomes, notes = _adjusted(panel, donors, 0)
        estimator, description, chosen = _estimator(design_of(outcomes), method, given, seed)
        if method == "factor" and chosen:
            outcomes, notes = _adjusted(panel, donors, chosen)
        design = design_of(outcomes)
        synthetic = estimator(design)
        if not chosen and np.isnan(design.donors).any():
            synthetic = replace(synthetic, unit_weights=estimators.did_weights(design))
        announce("Running placebos")
        return PanelFit(
            method=method,
            description=description,
            rank=chosen,
            donors=donors,
            treated=treated,
            design=design,
            estimator=estimator,
            synthetic=synthetic,
            naive=_naive(panel),
            uncertainty=measure_uncertainty(design, estimator, inference, seed),
            notes=notes,
        )
