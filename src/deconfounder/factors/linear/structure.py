"""Choose, fit and check the linear factor model of some residuals, with its uncertainty."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from deconfounder.errors import ConvergenceError
from deconfounder.factors.linear import loo
from deconfounder.factors.linear.dependence import Dependence, linear_dependence
from deconfounder.factors.linear.fit import (
    Factors,
    Noise,
    best_of_starts,
    largest_rank,
    moderated_noise,
)
from deconfounder.factors.linear.held_out import score_ranks
from deconfounder.factors.linear.identification import unidentified_columns
from deconfounder.factors.linear.posterior import (
    ROUGH,
    STRICT,
    FactorDraws,
    FactorSampler,
    sample_unstructured,
)
from deconfounder.factors.linear.rows import Sample
from deconfounder.numerics.arrays import Bools, Floats, Ints
from deconfounder.numerics.covariance import EXACT_COLUMNS, Covariance
from deconfounder.numerics.folds import FOLDS, assign_folds, stable_order
from deconfounder.report.progress import announce
from deconfounder.wording import counted

# With more columns the posterior is close to normal about its mode, and sampling it is slow.
MOST_SAMPLED_COLUMNS = 30
MOST_SEARCHED_RANK = 50
# A smaller gap in total log score is no evidence, and its standard error is not reliable.
_NEGLIGIBLE_SCORE = 4


@dataclass(frozen=True, kw_only=True)
class RankChoice:
    rank: int
    method: str  # "loo", "held_out", "eigenvalues" or "given"
    scores: dict[int, tuple[float, ...]] = field(default_factory=dict)
    raised: bool = False  # above the best score, because dependence remained
    dependence: Dependence | None = None
    # Whether correlation is left that no admissible rank explains.
    incomplete: bool = False
    unsampled: tuple[int, ...] = ()  # ranks with no score, because their sampler failed

    @property
    def missed(self) -> float:
        """The eigenvalue, in units of the noise, of the strongest factor that was left out."""
        left = self.dependence
        return left.eigenvalue - left.expected if left and left.remains else 0.0


class LinearStructure:
    """Keeps the fits and chains of each rank, so that none is made twice."""

    def __init__(self, sample: Sample, clusters: Ints | None, seed: int, noise: Noise = "pooled"):
        self.sample, self.clusters, self.seed, self.noise = sample, clusters, seed, noise
        self.size = sample.rows.shape[1]
        self.is_sampled = self.size <= MOST_SAMPLED_COLUMNS and noise == "pooled"
        if self.is_sampled and sample.total > 2 * self.size:
            # A column that the others determine, such as a total, would make the chains crawl.
            self.is_sampled = sample.covariance.least_eigenvalue > 1e-3
        self.largest = max(min(largest_rank(self.size), int(sample.total) - 2), 0)
        self._searched = min(self.largest, MOST_SEARCHED_RANK, int(sample.total) // 3)
        self._modes: dict[int, Factors] = {}
        self._covariances: dict[int, Covariance] = {}
        self._samplers: dict[int, FactorSampler] = {}

    @cached_property
    def order(self) -> Ints:
        """A shuffle of the rows."""
        return stable_order(self.sample.rows, self.seed)

    def mode(self, rank: int) -> Factors:
        if rank not in self._modes:
            start = self._modes.get(rank + 1) or self._modes.get(rank - 1)
            if self.is_sampled:
                start = best_of_starts(self.sample.covariance, rank)
            tolerance = 1e-4 * self.size
            self._modes[rank] = self.sample.fit(rank, self.noise, start=start, tolerance=tolerance)
        return self._modes[rank]

    @cached_property
    def column_counts(self) -> Floats:
        """The rows that inform each column's loadings: those that it shares with the others."""
        if not self.sample.incomplete.any():
            return np.full(self.size, self.sample.count)
        return np.maximum(self.sample.shared_shares * self.sample.count, 3.0)

    def covariance(self, rank: int) -> Covariance:
        """With missing entries, the one that this rank's model expects, at a typical count."""
        if not self.sample.incomplete.any():
            return self.sample.covariance
        if rank not in self._covariances:
            expected = self.sample.expected(self.mode(rank))[0]
            self._covariances[rank] = replace(expected, count=float(np.median(self.column_counts)))
        return self._covariances[rank]

    def posterior(self, rank: int, standard: tuple[float, float] = STRICT) -> FactorDraws:
        if rank not in self._samplers:
            self._samplers[rank] = FactorSampler(self.covariance(rank), rank, self.seed)
        return self._samplers[rank].draw(standard)

    def uncertain(
        self, rank: int, standard: tuple[float, float] = STRICT
    ) -> tuple[FactorDraws, Floats]:
        """Posterior draws or the mode, and the sd of each loading's own error beyond them."""
        if self.is_sampled:
            draws = self.posterior(rank, standard)
            shortfall = np.maximum(1 / self.column_counts - 1 / self.covariance(rank).count, 0)
            return draws, np.sqrt(draws.noise.mean(axis=0) * shortfall)
        return self.about_mode(rank)

    def about_mode(self, rank: int) -> tuple[FactorDraws, Floats]:
        mode = self.mode(rank)
        # A loading is a regression on factors that are known only this well.
        known = 1 - 1 / np.linalg.eigvalsh(mode.latent_precision).min(initial=np.inf)
        variance = moderated_noise(mode, self.sample.total) / max(known, 0.5)
        draws = FactorDraws(loadings=mode.loadings[None], noise=mode.noise[None])
        return draws, np.sqrt(variance / self.column_counts)

    def unstructured(self) -> FactorDraws | None:
        """The posterior of full rank, where there are few enough columns and enough rows."""
        if not self.is_sampled:
            return None
        covariance = self.covariance(self._searched)
        if covariance.count < self.size + 3 or covariance.least_eigenvalue < 1e-7:
            return None
        return sample_unstructured(covariance, self.seed)

    def dependence(self, rank: int) -> Dependence | None:
        if not 1 < self.size <= EXACT_COLUMNS:
            return None
        covariance = self.covariance(rank)
        covariance = replace(covariance, count=min(covariance.count, self.sample.robust_count))
        return linear_dependence(covariance, rank, self.noise, self.seed)

    def unidentified(self, rank: int) -> Bools:
        if self.noise == "equal":
            return np.zeros(self.size, dtype=bool)
        return unidentified_columns(self.covariance(rank), self.mode(rank))

    def given(self, rank: int) -> RankChoice:
        left = self.dependence(rank)
        return RankChoice(
            rank=rank, method="given", dependence=left, incomplete=bool(left and left.remains)
        )

    def largest_inflation(self, rank: int) -> float:
        """The most by which errors in the loadings can hide the strength of confounding."""
        return 1.0

    def least_noise(self, rank: int) -> Floats:
        """Each column's noise at this rank, or at the first that leaves no dependence if less."""
        free = (
            self
            if self.noise == "pooled"
            else LinearStructure(self.sample, self.clusters, self.seed)
        )
        return np.minimum(
            self.mode(rank).noise, free.mode(free._raised(rank, "given", {}).rank).noise
        )

    @property
    def is_connected(self) -> bool:
        """Whether rows link all the columns. Separate sets would pass for uncorrelated."""
        if not self.sample.incomplete.all():
            return True
        seen = scipy.sparse.csr_array(~np.isnan(self.sample.rows))
        return (
            connected_components(scipy.sparse.block_array([[None, seen], [seen.T, None]]))[0] == 1
        )

    def chosen(self) -> RankChoice:
        """The best held-out score, raised while dependence remains: too low is the worse error."""
        announce("Choosing the number of factors")
        clusters = self.clusters
        order = (
            self.order if clusters is None else stable_order(self.sample.rows, self.seed, clusters)
        )
        folds = assign_folds(order, clusters)
        largest = self._searched if len(folds) >= 2 * FOLDS else 0
        scores = score_ranks(self.sample, folds, self.noise, largest)
        table: dict[int, tuple[float, ...]] = {
            rank: (float(score - scores.max()),) for rank, score in enumerate(scores)
        }
        rank = int(np.argmax(scores))
        # A needless factor can win by a hair. It goes only if nothing at all speaks for it.
        fewest = int(np.argmax((scores.max() - scores) * self.sample.count < _NEGLIGIBLE_SCORE))
        while rank > fewest and (left := self.dependence(rank - 1)) and left.p > 0.1:
            rank -= 1
        return self._raised(rank, "held_out", table)

    def _raised(self, rank: int, method: str, scores: dict[int, tuple[float, ...]]) -> RankChoice:
        first = rank
        while (left := self.dependence(rank)) and left.remains and rank < self._searched:
            rank += 1
        incomplete = left.remains if left else rank == self._searched > 0
        return RankChoice(
            rank=rank,
            method=method,
            scores=scores,
            raised=rank > first,
            dependence=left,
            incomplete=incomplete,
        )

    def choose_by_loo(self, leverage: Floats) -> RankChoice:
        """The smallest rank whose PSIS-LOO score is within one standard error, or 4, of the best.

        With the regression integrated out, a row that is left out has this scaled residual.
        """
        usable = ~self.sample.incomplete & (leverage < 1 - 1e-6)
        rows, inflation = self.sample.rows, 1 / np.where(usable, 1 - leverage, 1)
        at = self.order[usable[self.order]][: loo.MOST_ROWS]
        first = rows[at] * np.sqrt(inflation[at, None])
        if not usable.all():
            rows, inflation = rows[usable], inflation[usable]
        score = partial(loo.pointwise_scores, rows, first, inflation=inflation)
        full = self.unstructured()
        reference = None if full is None else score(full)
        scores: dict[int, Floats] = {}
        for rank in range(self._searched + 1):
            announce(f"Sampling the model with {counted(rank, 'factor')}")
            try:
                scores[rank] = score(self.posterior(rank, ROUGH))
            except ConvergenceError:
                continue
            best = max(scores, key=lambda k: scores[k].sum())
            if best < rank and (reference is None or _is_close(scores[best], reference)):
                break
        chosen = next(k for k in scores if _is_close(scores[k], scores[best]))
        baseline = scores[best] if reference is None else reference
        table: dict[int, tuple[float, ...]] = {
            k: loo.difference(scores[k], baseline) for k in scores
        }
        unsampled = tuple(k for k in range(rank + 1) if k not in scores)
        return replace(self._raised(chosen, "loo", table), unsampled=unsampled)


def _is_close(scores: Floats, rival: Floats) -> bool:
    gap, error = loo.difference(scores, rival)
    return gap >= -max(error, _NEGLIGIBLE_SCORE)
