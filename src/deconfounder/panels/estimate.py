"""What every estimator hands to the intervals and checks."""

from collections.abc import Callable
from dataclasses import dataclass

from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.panels.placebos import Placebos


@dataclass(frozen=True, kw_only=True, eq=False)
class PanelEstimate:
    gaps: Floats  # (treated units, periods): observed less predicted, NaN where there is no cell
    placebos: Placebos
    groups: Ints  # the treated units whose mean gap is compared with one placebo's
    # Variances, one for each of the design's summaries:
    donors_variance: Floats  # what the donors and slopes add to the placebos'
    resampled_variance: Floats  # over samples of all the clusters
    unseen_share: Floats  # of a placebo's, that the donors' residuals cannot show
    # (units, periods), for the check of earlier trends. Rows beyond the treated ones are those of
    # the units whose mean the gaps are measured from.
    earlier_gaps: Floats
    are_forecasts: bool = False  # whether an earlier gap is a forecast's error, and so a change
    are_fitted: bool = False  # whether the weights were chosen to close the earlier gaps
    most_df: float = float("inf")
    unit_weights: Floats  # of all the design's units
    time_weights: Floats
    effect_without: Callable[[int], float]  # one of those units; NaN if it cannot be spared
    kept: Ints  # the covariates that had a slope
    rank: int | None = None
    prior_units: float | None = None  # how many donors the structural covariance counts for
    converged: bool = True
    slopes_converged: bool = True
