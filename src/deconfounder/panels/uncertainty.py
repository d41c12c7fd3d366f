"""Standard errors for the effect, by period and by time since treatment.

Placebos show how far a unit strays, as a multiple of its misfit while untreated. Resampling shows
the treated units' own spread, and needs several of them. The two variances are pooled by their
degrees of freedom, one mean at a time.
"""

from dataclasses import dataclass

import numpy as np

from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Bools, Floats, Ints, squared_norms
from deconfounder.panels.design import Design, by_group
from deconfounder.panels.estimate import PanelEstimate
from deconfounder.panels.placebos import group_means, ratio

_PRIOR_PERIODS = 3.0  # what the typical misfit counts for, beside a unit's own
_PLACEBO_DF = 6.0  # what the placebos count for, since the treated may be unlike the donors


@dataclass(frozen=True, eq=False)
class TreatedGroups:
    """The treated units, in the groups that each placebo stands for."""

    of_unit: Ints
    first: Ints  # each group's first unit
    cohort: Ints
    shares: Floats  # (groups, summaries)
    concentration: Floats  # the variance of each one's mean, if its clusters' were 1
    attenuation: Floats  # what is left of its earlier gaps, since it moves the period effects too

    @classmethod
    def of(cls, design: Design, estimate: PanelEstimate) -> "TreatedGroups":
        groups, shares = estimate.groups, design.summaries.shares
        first = np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1))
        cohorts = np.cumsum(np.bincount(design.starts) > 0) - 1
        concentration = np.ones(len(first))
        if len(first) < len(groups):
            pairs, part = np.unique(
                design.clusters[: len(groups)] * len(first) + groups, return_inverse=True
            )
            squares = np.bincount(pairs % len(first), np.bincount(part, shares[:, 0]) ** 2)
            concentration = squares / np.bincount(groups, shares[:, 0]) ** 2
        attenuation = np.ones(len(first))
        if not estimate.are_fitted:
            sizes = np.einsum("it,it->i", design.weights, design.untreated)
            attenuation -= np.bincount(groups, sizes[: len(groups)]) / sizes.sum()
        cohort = cohorts[design.starts[first]]
        return cls(groups, first, cohort, by_group(shares, groups), concentration, attenuation)


@dataclass(frozen=True, eq=False)
class MisfitScales:
    """Mean squares, drawn towards what is typical of the placebos."""

    treated: Floats  # of each group
    errors: Floats  # their variances over 2, as far as they rest on the groups' own periods
    placebos: Floats
    typical: Floats  # for each cohort
    is_known: Bools  # whether its placebos have a misfit

    @classmethod
    def of(
        cls,
        treated: tuple[Floats, Floats],
        placebos: tuple[Floats, Floats],
        groups: TreatedGroups,
        cohort: Ints,
    ) -> "MisfitScales":
        """From sums of squares and their degrees of freedom."""
        # A mean of squares would be the wildest unit's, and a median is zero for a rare outcome.
        count, roots = groups.cohort.max() + 1, np.sqrt(ratio(*placebos, 0))
        known = np.bincount(cohort, placebos[1] > 0, count)
        typical = ratio(np.bincount(cohort, roots, count), known, 0) ** 2
        # Where placebos have no misfit to compare with, every unit has one scale.
        is_known = typical > 0
        typical[~is_known] = 1

        def drawn(sums: Floats, df: Floats, typical: Floats) -> Floats:
            pooled = (_PRIOR_PERIODS * typical + sums) / (_PRIOR_PERIODS + df)
            # What is typical says little of a unit that is far beyond it.
            return np.maximum(pooled, ratio(sums, df, 0) - _PRIOR_PERIODS * typical)

        sums, df = (each * is_known[groups.cohort] for each in treated)
        sums /= groups.attenuation**2
        own = drawn(sums, df, typical[groups.cohort] * groups.concentration)
        errors = (sums / (_PRIOR_PERIODS + df)) ** 2 / np.maximum(df, 1)
        return cls(
            own,
            errors,
            drawn(placebos[0], placebos[1] * is_known[cohort], typical[cohort]),
            typical,
            is_known,
        )


def misfit(gaps: Floats, untreated: Bools) -> tuple[Floats, Floats]:
    """Each row's sum of squares while untreated, and its degrees of freedom."""
    cells = untreated & ~np.isnan(gaps)
    counts = cells @ np.ones(cells.shape[1])
    return squared_norms(np.where(cells, gaps, 0)) * (counts > 1), np.maximum(counts - 1, 0)


def _root_mean_square(sums: Floats, df: Floats) -> Floats:
    return np.sqrt(ratio(sums, df + (df > 0)))


def effective_count(shares: Floats) -> Floats:
    """How many clusters of equal weight would give each mean as well."""
    return 1 / squared_norms(shares.T)


def resampled_share(df: Floats, inference: str, has_placebos: Bools) -> Floats:
    """Either is used alone where the other has nothing to say."""
    share = {"placebo": 0.0, "bootstrap": 1.0}.get(inference, df / (df + _PLACEBO_DF))
    return np.where(has_placebos, np.where(df > 1e-6, share, 0), 1)


@dataclass(frozen=True, kw_only=True, eq=False)
class Uncertainty:
    se: Floats  # of each of the design's summaries
    df: Floats
    resampled_share: float  # of the effect's variance
    growth: Floats  # of each summary's variance, with a mean square misfit that the treated share
    widening: float = 1.0  # of the effect's standard error, for such a misfit
    groups: TreatedGroups
    scales: MisfitScales
    misfits: Floats  # root mean squares, of each group
    placebo_misfits: Floats
    placebo_effects: Floats


def _placebo_variances(
    design: Design, estimate: PanelEstimate, scales: MisfitScales
) -> tuple[Floats, Floats, Floats]:
    """(cohorts, summaries): the variance at a scale of 1, and its degrees of freedom. Then each
    placebo's effect.

    Where a cohort has no placebos for a mean, the largest variance of any stands in.
    """
    placebos, shape = estimate.placebos, (len(design.cohorts), design.summaries.count)
    variances, df, effects = np.zeros(shape), np.zeros(shape), np.zeros(len(placebos.like))
    for at in range(shape[0]):
        rows = placebos.cohort == at
        sums, counts = design.summaries.like(placebos.like[rows], placebos.gaps[rows])
        squares = (1 / scales.placebos[rows]) @ sums**2
        variances[at] = ratio(squares, squared_norms(counts.T))
        df[at] = np.count_nonzero(counts, axis=0) - 1
        effects[rows] = ratio(sums[:, 0], counts[:, 0])
    if not (is_known := df > 0)[:, 0].any():
        return np.full(shape, np.nan), np.ones(shape), effects
    relative = np.where(is_known, variances, 0) * scales.typical[:, None]
    largest = (
        np.where(is_known.any(axis=0), relative.max(axis=0), relative.max())
        / scales.typical[:, None]
    )
    return (
        np.where(is_known, variances, largest),
        np.where(is_known, df, np.median(df[is_known])),
        effects,
    )


def measure_uncertainty(design: Design, estimate: PanelEstimate, inference: str) -> Uncertainty:
    own, placebos, groups = (
        slice(design.n_treated),
        estimate.placebos,
        TreatedGroups.of(design, estimate),
    )
    earlier = np.where(design.untreated[own], estimate.gaps, np.nan)
    treated = misfit(
        group_means(earlier, design.weights[own], groups.of_unit), design.untreated[groups.first]
    )
    donors = misfit(placebos.gaps, design.untreated[placebos.like])
    scales = MisfitScales.of(treated, donors, groups, placebos.cohort)
    variances, placebo_df, effects = _placebo_variances(design, estimate, scales)
    in_cohort = groups.cohort == np.arange(len(variances))[:, None]
    squares = groups.shares**2
    parts = (in_cohort * scales.treated) @ squares * variances
    typical = ((in_cohort @ groups.shares) * variances).T @ scales.typical
    treated_df = effective_count(by_group(design.summaries.shares, design.clusters[own])) - 1
    has_placebos = ~np.isnan(typical)
    _require(inference, bool(has_placebos[0]), bool(treated_df[0] > 1e-6))
    share = resampled_share(treated_df, inference, has_placebos)

    # Satterthwaite's degrees of freedom. The placebos' and the donors' parts come from the same
    # units, and so err together.
    parts = np.nan_to_num(parts) * (1 - share)
    unseen = np.nan_to_num(typical) * estimate.unseen_share
    donors_part = np.minimum(
        estimate.donors_variance, np.where(share, estimate.resampled_variance, np.inf)
    )
    treated_part = share * np.maximum(estimate.resampled_variance - donors_part, 0)
    donors_part = (1 - share) * estimate.donors_variance + share * donors_part
    donors_df = np.clip(design.controls - 1, 2, estimate.most_df)
    variance = parts.sum(axis=0) + unseen + donors_part + treated_part
    from_donors = (
        (parts / np.sqrt(placebo_df)).sum(axis=0)
        + unseen / np.sqrt(placebo_df.max(axis=0))
        + donors_part / np.sqrt(donors_df)
    )
    from_treated = treated_part**2 / np.clip(treated_df, 1, estimate.most_df)
    from_scales = (in_cohort * scales.errors) @ squares**2 * np.nan_to_num(variances) ** 2
    from_treated += (1 - share) ** 2 * from_scales.sum(axis=0)
    is_measured = has_placebos | (treated_df > 1e-6)
    # One cluster's misfit already sets its scale, and the bootstrap takes nothing from placebos.
    is_shared = (treated_df[0] > 1e-6) & (inference != "bootstrap")
    is_shared &= design.summaries.means(design.treated[own]) > 0
    known = (in_cohort @ groups.shares) * scales.is_known[:, None]
    growth = ratio((known * np.nan_to_num(variances)).sum(axis=0), known.sum(axis=0), 0)
    return Uncertainty(
        se=np.where(is_measured, np.sqrt(variance), np.inf),
        df=ratio(variance**2, from_donors**2 + from_treated, 1),
        resampled_share=float(share[0]),
        growth=growth * is_shared,
        groups=groups,
        scales=scales,
        misfits=_root_mean_square(*treated),
        placebo_misfits=_root_mean_square(*donors),
        placebo_effects=effects,
    )


def _require(inference: str, has_placebos: bool, has_several: bool) -> None:
    if not has_several and inference == "bootstrap":
        raise InputError(
            "One treated unit or cluster cannot be resampled. Use `inference='placebo'`."
        )
    if not has_placebos and (inference == "placebo" or not has_several):
        fix = "Use `inference='bootstrap'`." if has_several else "Add donors that do."
        raise InputError(
            "Fewer than 2 donors have outcomes both before and after the start, which placebos "
            f"need. {fix}"
        )
