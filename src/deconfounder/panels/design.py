"""Which cells of a panel can be compared, and those that are left out."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Bools, Floats, Ints, squared_norms, summing_matrix
from deconfounder.numerics.projection import independent_columns
from deconfounder.panels.reading import Panel, period_text
from deconfounder.panels.summaries import Summaries
from deconfounder.panels.two_way import PeriodEffects, UnitLevels, is_moved
from deconfounder.wording import counted, listed

LEAST_DONORS = 3  # with fewer, their spread says nothing of the error
_MOST_SLOPES = 6000  # of baseline covariates over all periods, which are solved for together


@dataclass(frozen=True, kw_only=True, eq=False)
class Design:
    """Arrays of units by periods. Treated units come first, and the rest are donors."""

    units: Ints  # positions in the panel
    n_treated: int
    outcomes: Floats  # less a constant, and zero in gaps
    untreated: Bools
    treated: Bools  # the cells whose effect is estimated
    on: Bools
    weights: Floats
    clusters: Ints  # numbered in order of appearance
    covariates: Floats  # (columns, units, periods), of those that change over time
    baseline: Floats  # (units, columns): ones, then the covariates that do not

    @cached_property
    def starts(self) -> Ints:
        return self.on[: self.n_treated].argmax(axis=1)

    @cached_property
    def seen(self) -> Bools:
        return self.treated | self.untreated

    @cached_property
    def summaries(self) -> Summaries:
        own = slice(self.n_treated)
        return Summaries(self.treated[own], self.untreated[own], self.on[own], self.weights[own])

    @cached_property
    def cohorts(self) -> list[Ints]:
        """The treated units that start together."""
        return [np.flatnonzero(self.starts == s) for s in np.flatnonzero(np.bincount(self.starts))]

    @property
    def cohorts_in_clusters(self) -> Ints:
        """For each treated unit, a number that it shares with those of its cluster and start."""
        return pd.factorize(self.clusters[: self.n_treated] * self.on.shape[1] + self.starts)[0]

    @cached_property
    def controls(self) -> Floats:
        """For each summary, how many untreated clusters of equal weight it is measured from."""
        weights = by_group(self.weights * self.untreated, self.clusters)
        totals = np.ones(len(weights)) @ weights
        return 1 / (
            self.summaries.period_shares @ (squared_norms(weights.T) / (totals**2 + 1e-300))
        )

    @cached_property
    def most_controls(self) -> int:
        """The most units that are untreated in a period in which some are treated."""
        return int(column_counts(self.untreated)[column_counts(self.treated) > 0].max())

    def take(self, rows: Ints) -> "Design":
        """Some of the units, with any treated ones first."""
        return Design(
            units=self.units[rows],
            n_treated=int(np.count_nonzero(rows < self.n_treated)),
            outcomes=self.outcomes.take(rows, axis=0),
            untreated=self.untreated.take(rows, axis=0),
            treated=self.treated.take(rows, axis=0),
            on=self.on.take(rows, axis=0),
            weights=self.weights.take(rows, axis=0),
            clusters=pd.factorize(self.clusters[rows])[0],
            covariates=self.covariates.take(rows, axis=1),
            baseline=self.baseline.take(rows, axis=0),
        )

    def until(self, end: int) -> "Design":
        names = ("outcomes", "untreated", "treated", "on", "weights", "covariates")
        return replace(self, **{name: getattr(self, name)[..., :end] for name in names})


def by_group(rows: Floats, groups: Ints) -> Floats:
    """Sums over groups that are numbered in order of appearance."""
    if groups[-1] == len(groups) - 1:
        return rows
    return summing_matrix(groups) @ rows


def column_counts(cells: Bools) -> Ints:
    return np.einsum("it->t", cells, dtype=np.int32)


def any_of(cells: Bools) -> Bools:
    """By row. On short rows a product is several times as fast as ``any``."""
    return cells @ np.ones(cells.shape[1], bool)


@dataclass(frozen=True, kw_only=True, eq=False)
class CellSelection:
    design: Design
    always_treated: Ints  # positions in the panel
    unseen: Ints  # units without any outcome
    unidentified: Ints  # in each period, the treated cells that nothing can be compared with
    varying: Ints  # positions among the panel's covariates, of those in the design
    baseline: Ints


def _split_covariates(panel: Panel, seen: Bools, used: Bools) -> tuple[Ints, Floats, Ints, Floats]:
    """Those that change over time, and those that do not: positions, then standardised values."""
    if not len(panel.covariates):
        return np.zeros(0, int), panel.covariates, np.zeros(0, int), np.zeros((len(seen), 0))
    first = panel.covariates[:, np.arange(len(seen)), seen.argmax(axis=1)]
    changes = (panel.covariates - first[..., None]) * (seen & used[:, None])
    sizes = np.abs(changes).max(axis=(1, 2), initial=0)
    is_varying = sizes > 1e-13 * np.abs(first).max(axis=1, initial=0)
    varying, fixed = np.flatnonzero(is_varying), np.flatnonzero(~is_varying)
    centred = first[fixed].T - first[fixed][:, [used.argmax()]].T
    centred = (centred - centred[used].mean(axis=0)) * used[:, None]
    lengths = np.sqrt(squared_norms(centred.T))
    kept, triangle = independent_columns(centred, lengths)
    basis = centred[:, kept] / lengths[kept] @ np.linalg.inv(triangle) * np.sqrt(used.sum())
    return varying, changes[varying] / sizes[varying, None, None], fixed[kept], basis


def identified(untreated: Bools, baseline: Floats) -> Bools:
    """The cells whose untreated outcome follows from unit and period effects."""
    if baseline.shape[1] == 1 and not any_of(~untreated).all():
        return np.ones(untreated.shape, bool)
    levels = UnitLevels(untreated, np.ones(1))
    return ~is_moved(levels.gaps(PeriodEffects(levels, baseline).undetermined()))


def _why_unidentified(panel: Panel, treated: Bools, untreated: Bools, baseline: Ints) -> str:
    if not (treated & untreated.any(axis=0)).any():
        return (
            "There is no donor: whenever a unit is treated, all are. Add units that are untreated "
            "in those periods."
        )
    if (treated & identified(untreated, np.ones((len(treated), 1)))).any():
        return (
            "No untreated units are like the treated ones in "
            f"{listed(panel.covariate_names[at] for at in baseline)}, so their trend is unknown. "
            "Leave out a covariate that tells treated units from the rest."
        )
    return (
        "No chain of donors that overlap in time joins the periods of "
        f"{listed(panel.units[any_of(treated)])}, so the trend between them is unknown. Add donors "
        "that span them."
    )


def select_cells(panel: Panel, uses_baseline: bool) -> CellSelection:
    seen = ~np.isnan(panel.outcomes)
    untreated, treated = seen & ~panel.on, seen & panel.on
    if not panel.on.any():
        raise InputError(
            f"There is no treated unit: {panel.treatment!r} is never 1 in these periods."
        )
    if not treated.any():
        raise InputError("No treated unit has an outcome after its start.")
    used, is_ever = any_of(untreated), any_of(treated)
    if not (is_ever & used).any():
        raise InputError(
            f"Unit {listed(panel.units[is_ever][:1])} has no pre-treatment period, nor any other "
            f"without treatment, and so it is with every treated unit ({is_ever.sum():,} in all)."
        )
    treated &= used[:, None]
    varying, covariates, fixed, basis = _split_covariates(panel, seen, used)
    if not uses_baseline:
        fixed, basis = fixed[:0], basis[:, :0]
    if len(fixed) * len(panel.periods) > _MOST_SLOPES:
        raise InputError(
            f"{counted(len(fixed), 'covariate column')} never change within a unit, and each needs "
            f"a slope in each of {len(panel.periods):,} periods. The limit is {_MOST_SLOPES:,} "
            "slopes: use fewer."
        )
    baseline = np.column_stack([np.ones(len(seen)), basis])
    lost = treated & ~identified(untreated, baseline)
    if not (treated ^ lost).any():
        raise InputError(_why_unidentified(panel, treated, untreated, fixed))
    treated ^= lost
    # Taking out a typical value keeps the digits of an outcome that is far from zero.
    outcomes = panel.outcomes - panel.outcomes.flat[untreated.argmax()]
    outcomes[~seen] = 0
    is_treated = any_of(treated)
    weights = 1.0 * seen if panel.weights is None else panel.weights / panel.weights[seen].mean()
    # An order that names, units of measurement and the effect itself cannot change.
    order = np.argsort(squared_norms(UnitLevels(untreated, np.ones(1)).scores(outcomes)))
    design = Design(
        units=np.arange(len(seen)),
        n_treated=0,
        outcomes=outcomes,
        untreated=untreated,
        treated=treated,
        on=panel.on,
        weights=weights,
        clusters=np.arange(len(seen)) if panel.clusters is None else panel.clusters,
        covariates=covariates,
        baseline=baseline,
    ).take(np.append(order[is_treated[order]], order[(used & ~is_treated)[order]]))
    design = replace(design, n_treated=int(np.count_nonzero(is_treated)))
    design = design.until(1 + np.flatnonzero(column_counts(design.untreated))[-1])
    _require_donors(panel, design)
    return CellSelection(
        design=design,
        always_treated=np.flatnonzero(is_ever & ~used),
        unseen=np.flatnonzero(~is_ever & ~used),
        unidentified=column_counts(lost),
        varying=varying,
        baseline=fixed,
    )


def _require_donors(panel: Panel, design: Design) -> None:
    most = spare = design.most_controls
    if panel.clusters is not None:
        present = by_group(1.0 * design.untreated, design.clusters) > 0
        most = column_counts(present)[column_counts(design.treated) > 0].max()
    if most < LEAST_DONORS:
        kind = "unit" if panel.clusters is None else "cluster"
        raise InputError(
            f"There are too few donors: at most {counted(most, kind)} untreated while others are "
            f"treated, and an interval needs {LEAST_DONORS}. Add some."
        )
    if (width := design.baseline.shape[1] - 1) > spare - LEAST_DONORS:
        raise InputError(
            f"{counted(spare, 'donor')} are too few for {counted(width, 'covariate column')} that "
            "never change within a unit, since each has a slope in every period. Use fewer."
        )


def require_pattern(panel: Panel, design: Design, method: str) -> None:
    """What the published estimators need beyond the default."""
    own, advice = slice(design.n_treated), "The default method and 'did' allow that."
    if len(np.unique(design.clusters[design.n_treated :])) < LEAST_DONORS:
        raise InputError(
            f"There are too few donors: method {method!r} compares with units that are never "
            f"treated, and its placebos need {LEAST_DONORS} of them (or of their clusters). The "
            "default method and 'did' also compare with those not yet treated."
        )
    if method != "factor":
        if len(gaps := np.argwhere(~design.seen)):
            first = min((design.units[unit], period) for unit, period in gaps)
            raise InputError(
                f"There is no outcome for {panel.cell(*first)} ({counted(len(gaps), 'gap')} in "
                f"all), or no value of another column. {advice}"
            )
        later = np.arange(design.on.shape[1]) > design.starts[:, None]
        if len(off := np.argwhere(later & design.untreated[own])):
            raise InputError(
                f"With method {method!r} treatment must stay on once it starts, but is off again "
                f"for {panel.cell(design.units[off[0, 0]], off[0, 1])}. {advice}"
            )
    if (is_short := design.untreated[own].sum(axis=1) < 2).any():
        raise InputError(
            f"Unit {listed(panel.units[design.units[own][is_short][:1]])} has only 1 pre-treatment "
            f"period, and this method needs 2 ({counted(is_short.sum(), 'such unit')} in all). "
            f"{advice}"
        )
    donors = design.untreated[design.n_treated :]
    if (empty := design.seen.any(axis=0) & ~donors.any(axis=0)).any():
        period = period_text(panel.periods)[empty.argmax()]
        raise InputError(f"No donor has an outcome in period {period}. {advice}")
