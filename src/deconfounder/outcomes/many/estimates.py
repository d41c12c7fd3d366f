"""Estimates and bounds at one rank, under a fit's assumptions."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from deconfounder.confounding.estimates import effects_frame, t_intervals, with_tests
from deconfounder.confounding.evidence import Evidence
from deconfounder.confounding.geometry import disagreement, quantile
from deconfounder.confounding.model import BiasModel, Prior
from deconfounder.confounding.posterior import Posterior, average_over_confounding, intervals
from deconfounder.confounding.regions import Regions
from deconfounder.confounding.scales import radius_to_r2, squared_radius
from deconfounder.confounding.strength import DEFAULT_RANGE, Strength
from deconfounder.numerics.arrays import Bools, Floats, Ints, squared_norms

# With these odds, dense effects and no confounding cost less than twice the naive error.
_ODDS_OF_NONE = 1.5
_UNLIMITED = 1e4


@dataclass(frozen=True, eq=False)
class RankEstimates:
    regions: Regions
    strength: Strength  # which the data may have raised
    unidentified: Bools
    model: BiasModel | None = None  # None for the published method
    posterior: Posterior | None = None
    squared_radii: Floats | None = None  # posterior draws of the population's
    is_raised: bool = False  # whether they raised the default strength

    @classmethod
    def of(
        cls,
        evidence: Evidence,
        model: BiasModel | None,
        unidentified: Bools,
        nulls: Ints,
        strength: Strength,
        level: float,
    ) -> Self:
        regions = Regions(
            evidence=evidence,
            nulls=nulls,
            least=evidence.least_confounding(nulls),
            squared_radius=float(squared_radius(strength.r2)),
            level=level,
            is_default=strength.is_default,
        )
        if model is None:
            return cls(regions, strength, np.zeros_like(unidentified))
        is_null = np.isin(np.arange(len(unidentified)), nulls)
        model = replace(model, informative=(model.informative | is_null) & ~unidentified)
        most = float(squared_radius(DEFAULT_RANGE[1]))
        # A few rows can be all but perfectly confounded, which thousands of outcomes can show.
        limit = max(regions.total, (_UNLIMITED if model.n_factors else most) * strength.is_default)
        prior = Prior(limit, is_odds=True, odds_of_none=_ODDS_OF_NONE)
        posterior = average_over_confounding(model, nulls, prior, evidence.n_draws, evidence.seed)
        if posterior is None:
            return cls(regions, strength, unidentified, model)
        if regions.least.disagreement and not evidence.whole_residual[nulls].any():
            # The model knows of errors beyond the factors' that the nulls have too.
            variance = model.variance + posterior.strength.mean() * model.loading_variance
            variance *= model.t_variance
            test = disagreement(model.loadings[nulls], model.naive[nulls], variance[nulls])
            regions = replace(regions, least=replace(regions.least, disagreement=test))
        # The population's confounding differs from the sample's by chance.
        lengths = squared_norms(posterior.w)
        shocks = ndtri((np.arange(len(lengths)) + 0.5) / len(lengths))
        radii = (np.sqrt(lengths) + shocks * np.sqrt((1 + lengths / 2) / model.count)) ** 2
        estimates = cls(regions, strength, unidentified, model, posterior, radii)
        if strength.is_default:
            upper = float(quantile(radii, 0.95))
            upper = min(upper - float(np.median(regions.least.min_squared_radius)), most)
            if upper > regions.squared_radius:
                strength = replace(strength, r2=float(radius_to_r2(upper)))
                regions = replace(regions, squared_radius=float(upper))
                return replace(estimates, regions=regions, strength=strength, is_raised=True)
        return estimates

    def least_r2(self) -> Floats:
        """The least strength that explains the nulls, and the ends of its interval."""
        radii, tail = self.regions.least.min_squared_radius, (1 - self.regions.level) / 2
        return radius_to_r2(quantile(radii, np.array([0.5, tail, 1 - tail])))

    def effects(self, rows: Ints, model: BiasModel | None = None) -> pd.DataFrame:
        """``model`` is that of these rows alone, if they are contrasts."""
        regions, evidence = self.regions, self.regions.evidence
        own, model = (np.arange(len(rows)), model) if model else (rows, self.model)
        estimate, df = evidence.naive[rows], evidence.df[rows]
        if model and self.posterior:
            estimate = (model.naive - model.loadings @ self.posterior.mean_w)[own]
            ends = intervals(model, self.posterior.w, self.posterior.strength, own, regions.level)
        elif regions.least.fixed.size and (not model or self.unidentified.all()):
            least = regions.at_least_confounding(rows)
            estimate, ends = least[0], with_tests(least[0], least[1:], df, regions.level)
        else:
            ends = t_intervals(estimate, evidence.se[rows], df, regions.level)
        return effects_frame(regions, rows, estimate, ends, self.unidentified[rows])
