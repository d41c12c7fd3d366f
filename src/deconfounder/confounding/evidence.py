"""What the data say about ``naive`` and ``L``, in a form from which any draws can be made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from scipy.linalg.lapack import dpstrf
from scipy.special import stdtrit

from deconfounder.confounding import geometry
from deconfounder.confounding.geometry import Draws, LeastConfounding, MomentRegion, Region
from deconfounder.numerics.arrays import Bools, Floats, Ints, matrix_power, signs, squared_norms
from deconfounder.numerics.blocks import map_blocks, spans
from deconfounder.numerics.projection import correlation_of, unit_columns

# With more effects the posterior and the bounds are close to normal, and sampling them is slow.
MOST_SAMPLED_EFFECTS = 300
# More would hardly narrow the bounds, and each is drawn with all of its loadings.
_MOST_NULLS = 500


@lru_cache(maxsize=256)
def _t_quantiles(df: float, count: int) -> Floats:
    return stdtrit(df, (np.arange(count) + 0.5) / count)


def compact_root(columns: Floats) -> Floats:
    """A root of the columns' correlation about zero, which is never larger than they are."""
    if len(columns) <= 2 * columns.shape[1]:
        return unit_columns(columns, np.sqrt(squared_norms(columns.T)))
    # Pivoting lets a column be a combination of the others.
    triangle, order, rank, _ = dpstrf(correlation_of(columns))
    return np.triu(triangle[:rank])[:, np.argsort(order)]


def root_of_correlation(correlation: Floats, t_values: Floats) -> Floats:
    """A root whose rows do not depend on the order or signs of the effects, nor then do draws."""
    order = np.argsort(-np.abs(t_values), kind="stable")
    return (matrix_power(correlation, 0.5) * signs(t_values)[:, None])[order]


@dataclass(frozen=True, kw_only=True, eq=False)
class Evidence:
    naive: Floats  # (effects,)
    se: Floats
    df: Floats
    # (r, effects): errors have correlation ``error_root' error_root`` off the diagonal.
    error_root: Floats
    # (1 or more, effects, factors): draws of L, or with ``loading_error`` its estimate.
    loadings: Floats
    loading_error: Floats  # (effects,): the sd of independent noise to add to each loading
    remainder: Floats  # (as loadings, effects): the private loading of the rest of the residual
    whole_residual: Bools  # (effects,): those whose remainder may be confounding too
    n_draws: int
    seed: int
    scale_error: float = 0.0  # with `loading_error`, the sd of a factor common to all loadings

    @property
    def rank(self) -> int:
        return self.loadings.shape[2]

    @cached_property
    def _own_error(self) -> Floats:
        return np.sqrt(np.maximum(1 - squared_norms(self.error_root.T), 0))

    @cached_property
    def _noise(self) -> tuple[Floats, Floats, Floats, Floats]:
        rng = np.random.default_rng([self.seed, 1])
        widths = len(self.error_root), 1, self.rank, 1
        shared, own, loading, scale = (rng.standard_normal((self.n_draws, w)) for w in widths)
        return shared, own, loading, 1 + self.scale_error * scale

    def draws(self, rows: Ints | slice, *, jointly: bool = False, alone: bool = False) -> Draws:
        """Draws for some effects. Each naive estimate follows its t distribution exactly.

        Only nulls are used ``jointly``. Other effects are read one at a time, beside the nulls,
        so they can share their own noise; if there are no nulls they are read ``alone``.
        """
        shared, own, shock, scale = self._noise
        naive, df, error = self.naive[rows], self.df[rows], self.loading_error[rows]
        rng = np.random.default_rng([self.seed, 2])
        if jointly:
            own = rng.standard_normal((self.n_draws, len(naive)))
        latent = own if alone else shared @ self.error_root[:, rows] + own * self._own_error[rows]
        places = np.empty(latent.shape[::-1], dtype=np.intp)
        np.put_along_axis(places, latent.T.argsort(axis=1), np.arange(self.n_draws), axis=1)
        # Three digits of the degrees of freedom are plenty, and let effects share quantiles.
        levels, which = np.unique([float(f"{value:.3g}") for value in df], return_inverse=True)
        table = np.array([_t_quantiles(level, self.n_draws) for level in levels])
        errors = table[:, places[0]][which] if alone else table[which[:, None], places]
        naive = naive + errors.T * (self.se[rows] * (signs(naive) if alone else 1))
        cycle = np.arange(self.n_draws if len(self.loadings) > 1 else 1) % len(self.loadings)
        loadings = self.loadings[:, rows][cycle]
        private = (self.remainder[:, rows] * self.whole_residual[rows])[cycle]
        if not error.any():
            return Draws(naive, loadings, private)
        if not self.rank:
            return Draws(naive, loadings, np.hypot(private, 2 * error))
        if jointly:
            shocks = rng.standard_normal((self.n_draws, len(error), self.rank))
            loadings = loadings * scale[..., None] + shocks * error[:, None]
            return Draws(naive, loadings, np.broadcast_to(private, naive.shape))
        return Draws(naive, loadings, private, scale, error, shock)

    def least_confounding(self, nulls: Ints) -> LeastConfounding:
        nulls = np.sort(nulls)[:: -(-len(nulls) // _MOST_NULLS) or 1]
        # A null whose whole residual may be confounding says almost nothing about the rest.
        nulls = nulls[~self.whole_residual[nulls] | (np.cumsum(self.whole_residual[nulls]) <= 50)]
        # With no loadings, nothing says how a null's confounding bears on any other effect.
        if not len(nulls) or not self.rank:
            return geometry.unconstrained(self.n_draws, self.rank)
        own = (self.remainder[:, nulls] ** 2).mean(axis=0)
        share = own / (own + squared_norms(self.loadings[:, nulls]).mean(axis=0) + 1e-300)
        share = np.where(own > 0, np.maximum(share, 1e-3), 1.0)
        df = np.maximum(self.df[nulls], 3)
        own_error = self.se[nulls] * np.sqrt(share * df / (df - 2))
        return geometry.least_confounding(self.draws(nulls, jointly=True), own_error)

    def _moments(self, least: LeastConfounding, rows: Ints) -> MomentRegion:
        shared, _, _, scale = self._noise
        loadings, error, se = self.loadings[0], self.loading_error[rows], self.se[rows]
        centre, variance, length = self.naive[rows], se**2, squared_norms(loadings)[rows]
        private, is_free = (self.remainder[0] * self.whole_residual)[rows], True
        if least.fixed.size:
            # The nulls' shift follows the errors that they share with the others, and cancels them.
            loadings, shift = loadings[rows], scale * least.shift
            weights = np.hstack([(self.error_root[:, rows] * se).T, -loadings])
            covariance = np.cov(np.hstack([shared, shift]).T)
            centre = centre - loadings @ shift.mean(axis=0)
            variance = ((weights @ covariance) * weights).sum(axis=1)
            variance += (se * self._own_error[rows]) ** 2 + error**2 * squared_norms(shift).mean()
            is_free = squared_norms(least.fixed).min() < 1 - 1e-9
            fixed = (least.fixed @ least.fixed.mT).mean(axis=0)
            length = np.maximum(length - ((loadings @ fixed) * loadings).sum(axis=1), 0) * is_free
        squares = length + private**2
        # Only the shared part of the bias has an error.
        doubt = (self.scale_error**2 * length + error**2 * is_free) * length / (squares + 1e-300)
        return MomentRegion(
            centre=centre,
            variance=variance,
            max_bias=np.sqrt(squares if self.rank else squares + 4 * error**2),
            bias_variance=doubt,
            df=self.df[rows],
            min_squared_radius=least.min_squared_radius,
        )

    def summarise(
        self,
        least: LeastConfounding,
        statistics: Callable[[Region | MomentRegion], tuple[Floats, ...]],
        rows: Ints,
    ) -> Floats:
        """Stack statistics of each effect's region, a block of effects at a time."""
        if len(self.naive) > MOST_SAMPLED_EFFECTS and len(self.loadings) == 1:
            return np.array(statistics(self._moments(least, rows)))

        def of_block(span: slice) -> Floats:
            draws = self.draws(rows[span], alone=not least.fixed.size)
            return np.array(statistics(geometry.region(draws, least)))

        width = least.fixed.shape[2] if len(self.loadings) == 1 else self.rank
        return np.hstack(
            map_blocks(of_block, spans(len(rows), self.n_draws * (min(width, 50) + 8)))
        )

    def bounds(
        self, least: LeastConfounding, frees: Sequence[Floats], level: float, rows: Ints
    ) -> Floats:
        """(len(frees), 2, rows): the lower and upper bounds at each free squared radius."""

        def ends(region: Region | MomentRegion) -> tuple[Floats, ...]:
            return tuple(end for free in frees for end in region.bounds(free, level))

        return self.summarise(least, ends, rows).reshape(len(frees), 2, -1)

    def with_contrasts(
        self,
        weights: Floats,
        extra_se: Floats | None = None,
        *,
        whole_root: Floats | None = None,
        remainder: Floats | None = None,
    ) -> Self:
        """Append weighted sums of the effects; ``weights`` is (contrasts, effects).

        ``extra_se`` is a further, independent error of each. ``whole_root`` is a root of the
        errors' correlation, for when ``error_root`` holds only a part of it. The contrasts'
        ``remainder`` is by default that of remainders that are known to be independent.
        """
        scaled = (weights * self.se).T
        root = self.error_root @ scaled
        if whole_root is None:
            se = np.sqrt(squared_norms(root.T) + self._own_error**2 @ scaled**2)
        else:
            own = np.maximum(1 - squared_norms(whole_root.T), 0)
            se = np.sqrt(squared_norms((whole_root @ scaled).T) + own @ scaled**2)
        se = se if extra_se is None else np.hypot(se, extra_se)
        if remainder is None:
            remainder = np.sqrt((self.remainder * self.whole_residual) ** 2 @ weights.T**2)
        return replace(
            self,
            naive=np.append(self.naive, weights @ self.naive),
            se=np.append(self.se, se),
            df=np.append(self.df, np.where(weights != 0, self.df, self.df.max()).min(axis=1)),
            error_root=np.hstack([self.error_root, root / np.maximum(se, 1e-300)]),
            loadings=np.concatenate([self.loadings, weights @ self.loadings], axis=1),
            loading_error=np.append(
                self.loading_error, np.sqrt(weights**2 @ self.loading_error**2)
            ),
            remainder=np.hstack([self.remainder, remainder]),
            whole_residual=np.append(self.whole_residual, np.ones(len(weights), dtype=bool)),
        )
