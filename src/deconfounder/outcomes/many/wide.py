"""Far more outcomes than rows, as in gene expression.

The outcomes share one covariance between the rows. Each one's residual along its axes gives its
loadings, and what is left once that covariance is divided out gives its moderated variance.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from deconfounder.confounding.evidence import Evidence
from deconfounder.confounding.model import BiasModel
from deconfounder.confounding.naive import StandardErrors, regress_outcomes
from deconfounder.data.study import Study
from deconfounder.factors.linear.row_covariance import RowCovariance
from deconfounder.factors.linear.structure import RankChoice
from deconfounder.numerics.arrays import (
    Floats,
    Ints,
    cluster_sums,
    equal_rows,
    squared_norms,
    summing_matrix,
)
from deconfounder.numerics.blocks import map_blocks, spans
from deconfounder.numerics.column_summaries import mean_and_variance
from deconfounder.numerics.moderation import log_variance, moderated, tail_df, trend_basis
from deconfounder.numerics.regression import Slopes
from deconfounder.report.progress import announce

# With fewer outcomes in all, or to each row, the weak directions would be mostly chance.
_FEWEST, _FEWEST_PER_ROW = 100, 4
# These fix the rows' covariance far better than any one outcome's loadings.
_MOST_FITTED, _CELLS_ALWAYS_FITTED = 20_000, 5_000_000
# In log2 units: a shift of a few tenths is then plausible, and adds little to the strength.
_SHIFT_LOADING = 2.0
_BLOCK_CELLS = 1 << 21


def is_wide(study: Study) -> bool:
    size = len(study.names["outcomes"])
    return not study.is_sample and size > max(_FEWEST, _FEWEST_PER_ROW * study.n_rows)


class _Block(NamedTuple):
    slopes: Slopes
    residuals: Floats  # in the data's units; zero where missing
    gaps: np.ndarray
    means: Floats
    sd: Floats
    units: Floats  # by which the outcomes were divided


class _Summary(NamedTuple):
    """A row for each outcome. Gaps are filled by their expectation, given the rows' covariance."""

    means: Floats
    sd: Floats
    units: Floats
    naive: Floats
    scores: Floats  # the residual along each axis
    squares: Floats  # of the whitened residual
    sandwich: Floats  # its robust variance of the slope, over the classical
    filling: Floats  # (outcomes, 2): the error of that filling in the slope, and in a loading


class WideOutcomes:
    """The regressions of every outcome, made a block at a time so that no residuals are kept."""

    def __init__(self, study: Study, rank: int | None, standardize: bool):
        self.study, self.standardize, size = study, standardize, len(study.names["outcomes"])
        self.df = study.n_rows - study.projection.rank - 1
        most = max(_MOST_FITTED, _CELLS_ALWAYS_FITTED // study.n_rows)
        self.sample_columns = np.arange(0, size, -(-size // most))
        self.sample = self._block(self.sample_columns)
        treatment = study.projection.residuals(study.values["treatment"])[:, 0]
        self.length = float(np.linalg.norm(treatment))
        self.direction = treatment / self.length

        announce("Finding the factors of the outcomes")
        # Zeros for gaps would blur the factors, so the outcomes with the fewest gaps show them.
        counts = self.sample.gaps.sum(axis=0)
        enough = max(_FEWEST, _FEWEST_PER_ROW * self.df, len(counts) // 4)
        fullest = counts <= np.sort(counts)[min(enough, len(counts)) - 1]
        residuals = self.sample.residuals[:, slice(None) if fullest.all() else fullest]
        self.covariance = RowCovariance.of(
            residuals * self.sample.units[fullest] if standardize else residuals,
            self.df,
            trend_basis(self.sample.means[fullest]),
            least=(rank or 0) + 1,
        )
        self.choice: RankChoice = self.covariance.choice(rank)

        announce("Regressing the outcomes")
        if len(self.sample_columns) == size:
            parts, places = [self._summarised(self.sample)], [self.sample_columns]
        else:
            blocks = spans(size, study.n_rows, _BLOCK_CELLS)
            parts = map_blocks(lambda span: self._summarised(self._block(span)), blocks)
            places = [np.arange(span.start, span.stop) for span in blocks]
        self.slopes = Slopes.gathered([slopes for slopes, _ in parts], places)
        self.summary = _Summary(*map(np.concatenate, zip(*(own for _, own in parts), strict=True)))
        self.trend = trend_basis(self.summary.means)

    def _block(self, columns: Ints | slice) -> _Block:
        study, names = self.study, self.study.names["outcomes"]
        values = np.asarray(study.values["outcomes"][:, columns], dtype=float)
        own = names[columns] if isinstance(columns, slice) else [names[at] for at in columns]
        part = replace(
            study, names=study.names | {"outcomes": own}, values=study.values | {"outcomes": values}
        )
        # The projection is the same, and may have taken long to make.
        vars(part)["projection"] = study.projection
        means, sd = mean_and_variance(values)[0], part.spread("outcomes")
        if self.standardize:
            part.values["outcomes"] = values / sd
        fit, gaps = regress_outcomes(part, "outcomes"), np.isnan(values)
        residuals = fit.residuals
        residuals *= fit.slopes.residual_sd
        if gaps.any():
            residuals[gaps] = 0
        units = sd if self.standardize else np.ones(len(sd))
        return _Block(fit.slopes, residuals, gaps, means, sd / units, units)

    @cached_property
    def _residual_maker(self) -> Floats:
        projection = self.study.projection
        left = projection.residuals(np.diag(1 / projection.root_weights))
        return left - np.outer(self.direction, self.direction)

    @cached_property
    def _precision(self) -> Floats:
        return self.covariance.precision(self._residual_maker)

    @cached_property
    def _influence(self) -> Floats:
        """Of each row's residual in the robust variance, which is HC2."""
        room = np.maximum(1 - self.study.projection.leverage - self.direction**2, 1e-6)
        return self.direction / np.sqrt(room)

    def _by_cluster(self, weights: Floats) -> Any:
        clusters = self.study.clusters
        return summing_matrix(np.arange(len(weights)) if clusters is None else clusters, weights)

    def _filled(self, block: _Block) -> tuple[Floats, Floats, Floats]:
        """Least squares on these is generalised least squares on the rest (Yates 1933)."""
        naive, filling = block.slopes.estimate, np.zeros((len(block.means), 2))
        if not block.gaps.any():
            return block.residuals, naive, filling
        residuals, axes = block.residuals.copy(), self.covariance.axes
        for columns in equal_rows(block.gaps.T):
            if len(rows := np.flatnonzero(block.gaps[:, columns[0]])):
                precision, along = self._precision[rows], self.direction[rows]
                error = np.linalg.pinv(precision[:, rows], 1e-9, hermitian=True)
                residuals[np.ix_(rows, columns)] = -error @ (precision @ residuals[:, columns])
                in_loadings = np.sum(axes[rows] * (error @ axes[rows])) / axes.shape[1]
                filling[columns] = along @ error @ along, in_loadings
        naive = naive + self.direction @ residuals / self.length
        return self._residual_maker @ residuals, naive, filling

    def _summarised(self, block: _Block) -> tuple[Slopes, _Summary]:
        residuals, naive, filling = self._filled(block)
        scores = self.covariance.axes.T @ residuals
        whitened = self.covariance.whitened(residuals, scores)
        squares = squared_norms(whitened.T)
        whitened *= self._influence[:, None]
        sandwich = squared_norms(cluster_sums(whitened, self.study.clusters).T) / squares * self.df
        return block.slopes, _Summary(
            block.means, block.sd, block.units, naive, scores.T, squares, sandwich, filling
        )

    def _moderated(self, variances: Floats) -> tuple[Floats, float]:
        """In the data's units. A standard deviation holds the effect, which would mask itself."""
        squares = self.summary.units**2
        variances, prior_df = moderated(variances * squares, self.slopes.df, self.trend)
        return variances / squares, prior_df

    @cached_property
    def whole_loading(self) -> Floats:
        return self.slopes.bounding * np.sqrt(self.slopes.df)

    @cached_property
    def loadings(self) -> Floats:
        """On the factors, as correlations. The noise's part of each eigenvalue is left out."""
        rank, covariance = self.choice.rank, self.covariance
        signal = np.sqrt(np.maximum(1 - covariance.after(rank) / covariance.values[:rank], 0))
        scores, slopes = self.summary.scores[:, :rank], self.slopes
        length = np.maximum(slopes.residual_sd**2 * self.df, squared_norms(scores))
        return scores * signal / np.sqrt(length)[:, None]

    def root(self) -> Floats:
        """Of the residuals' correlation, as far as the axes hold it."""
        scores = self.summary.scores
        squares = np.maximum(self.slopes.residual_sd**2 * self.slopes.df, squared_norms(scores))
        return scores.T / np.sqrt(squares)

    def evidence(self, errors: StandardErrors, seed: int) -> Evidence:
        slopes, whole = self.slopes, self.whole_loading
        variances, prior_df = self._moderated(slopes.residual_sd**2)
        noise = np.maximum(1 - squared_norms(self.loadings), 1e-8)
        is_open = self.choice.incomplete or not self.choice.rank
        return Evidence(
            naive=slopes.estimate,
            se=errors.se * np.where(errors.robust, 1, np.sqrt(variances) / slopes.residual_sd),
            df=errors.df + prior_df * ~errors.robust,
            error_root=self.loadings.T,
            loadings=(self.loadings * whole[:, None])[None],
            loading_error=np.sqrt(noise / slopes.df) * whole * bool(self.choice.rank),
            scale_error=(2 * self.df) ** -0.5,
            remainder=(np.sqrt(noise) * whole)[None],
            whole_residual=np.full(len(whole), is_open),
            n_draws=400,
            seed=seed,
        )

    def _unequal_variances(self) -> tuple[Floats, float]:
        """Each outcome's robust variance over its classical one, and the error of its logarithm.

        It is shrunk to the typical ratio as far as chance explains how the outcomes differ in it.
        """
        logs = np.log(np.maximum(self.summary.sandwich, 1e-6))
        logs -= logs.mean()
        # A count of rows overlooks the fitted means, and noise would pass for unequal variance.
        # Satterthwaite's count does not.
        parts = self._by_cluster(self._influence)
        products = parts @ (parts @ self._residual_maker).T
        robust_df = float(np.trace(products) ** 2 / np.sum(products**2))
        chance = float(log_variance(robust_df) - log_variance(float(np.median(self.slopes.df))))
        weight = max(1 - chance / max(logs.var(), 1e-12), 0)
        return np.exp(weight * logs), weight * chance

    def _unpredictable_variance(self) -> float:
        """Of the slope, from the noise in each row or cluster that the others cannot predict."""
        parts = self._by_cluster(self.direction)
        free, weighed = (
            (parts * (parts @ each)).sum(axis=1) for each in (self._residual_maker, self._precision)
        )
        noise = (free + 1e-9 * self.covariance.noise) / (weighed + 1e-9)
        return float(parts.power(2).sum(axis=1) @ noise)

    def _tails(self, variances: Floats, prior_df: float) -> float:
        """Each axis in turn stands in for a treatment with no effects, to show t's real tails."""
        # Filled gaps are nearer zero than values, and a mixture of the two has tails of its own.
        counts = self.sample.gaps.sum(axis=0)
        at = self.sample_columns[counts <= np.sort(counts)[:_FEWEST][-1]]
        squares = self.summary.scores[at] ** 2 / self.covariance.values
        df = (self.slopes.df[at] + prior_df)[:, None]
        return tail_df(squares * (df - 1) / np.maximum(df * variances[at, None] - squares, 1e-300))

    def model(self, errors: StandardErrors) -> BiasModel:
        slopes, summary, rank = self.slopes, self.summary, self.choice.rank
        variances, prior_df = self._moderated(summary.squares / slopes.df)
        nominal = float(np.median(slopes.df)) + prior_df
        inverse_df = 1 / (slopes.df + prior_df) + max(
            1 / self._tails(variances, prior_df) - 1 / nominal, 0
        )
        noise, least = self.covariance.noise, 0.0
        if errors.kind != "classical":
            ratios, log_error = self._unequal_variances()
            variances, inverse_df = variances * ratios, inverse_df + log_error / 2
            # That is a variance, of which a t distribution's heavy tails supply a part.
            tails = max(1 - 2 * float(np.median(inverse_df)), 0.5)
            least = self._unpredictable_variance() * tails / noise - 1
        variance, loading_variance = variances / self.length**2 * (noise + summary.filling.T)
        # The factors do not excuse what was added for a few rows that carry the estimate.
        widening = np.maximum(errors.se**2 - np.maximum(slopes.robust, slopes.classical) ** 2, 0)
        # Real data have weak factors behind the distinct ones. Pure noise would only add error.
        width = rank if self.choice.incomplete else max(2 * self.covariance.n_distinct, rank)
        loadings = summary.scores[:, :width] / self.length
        if self.study.is_normalised:
            # Libraries are scaled as if most genes were unchanged, and any error shifts them all.
            loadings = np.column_stack([loadings, _SHIFT_LOADING / summary.units])
        return BiasModel(
            naive=summary.naive,
            loadings=loadings,
            variance=variance + widening,
            loading_variance=loading_variance,
            df=1 / inverse_df,
            scale=1 / np.sqrt(variance),
            informative=np.ones(len(variance), dtype=bool),
            count=float(self.df),
            largest_inflation=np.inf,
            noise_strength=least,
            n_factors=max(rank, 1),
        )
