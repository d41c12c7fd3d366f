"""The linear mixed model: the trait's covariance is a multiple of ``I + ratio * kinship``."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg

from deconfounder.genetics.loco import Segments
from deconfounder.genetics.regression import Adjusted, Tests
from deconfounder.numerics.arrays import Bools, Floats, Ints, squared_norms
from deconfounder.numerics.krylov import Lanczos, conjugate_gradients
from deconfounder.numerics.packed import PANEL_WIDTH
from deconfounder.report.progress import announce

# Up to the first number of people the kinship matrix is formed. Up to the second, it is formed if
# one factor does not describe the variants' information to within this share.
MOST_EXACT, MOST_FORMED, MOST_SPREAD = 2000, 10_000, 0.03
_RATIOS = np.geomspace(1e-4, 1e4, 161)


@dataclass(frozen=True, kw_only=True, eq=False)
class KinshipSpectrum:
    """Eigenvalues of kinship, with how many directions and how much of the trait each holds."""

    values: Floats
    counts: Floats
    squares: Floats

    def deviance(self, ratios: Floats) -> Floats:
        """Minus twice the restricted log likelihood, up to a constant."""
        variances = 1 + np.multiply.outer(ratios, self.values)
        return (
            self.counts.sum() * np.log(1 / variances @ self.squares)
            + np.log(variances) @ self.counts
        )

    def prediction_error(self, ratios: Floats) -> Floats:
        """Generalised cross-validation of the ridge regression on all variants."""
        kept = 1 / (1 + np.multiply.outer(ratios, self.values))
        return kept**2 @ self.squares / (kept @ self.counts) ** 2

    def best_ratio(self, by_prediction: bool = False) -> float:
        loss, ratios = self.prediction_error if by_prediction else self.deviance, _RATIOS
        for _ in range(4):
            at = int(np.argmin(loss(ratios)))
            ratios = np.geomspace(ratios[max(at - 1, 0)], ratios[min(at + 1, len(ratios) - 1)], 41)
        return float(ratios[20])

    def heritability(self, ratio: float) -> tuple[float, float]:
        """The share of the adjusted trait's variance, and its standard error."""
        share = ratio / (1 + ratio)
        slopes = (self.values - 1) / (1 + share * (self.values - 1))
        information = self.counts @ (slopes - self.counts @ slopes / self.counts.sum()) ** 2 / 2
        return share, float(1 / np.sqrt(information + 1e-300))


@dataclass(frozen=True, kw_only=True, eq=False)
class MixedModelFit:
    tests: Tests
    residual: Floats  # the trait, less its prediction from kinship
    score: Floats  # for each variant, its product with that residual
    information: Floats
    noise: float
    spread: float  # of the information about its approximation; zero if exact


class MixedModel:
    """Kinship is the mean product of centred variants, scaled to a mean diagonal of one."""

    def __init__(self, adjusted: Adjusted, used: Bools, seed: int):
        self.adjusted, self.used, self.seed = adjusted, used & adjusted.tested, seed
        self.is_exact = adjusted.cohort.n_people <= MOST_EXACT
        self._squares = np.where(self.used, adjusted.squares, 0)
        self.weight = len(adjusted.basis) / (self._squares.sum() or np.inf)

    def _dense(self, chosen: Bools) -> Iterator[tuple[Ints, Floats]]:
        """Positions and adjusted variants, a block at a time, laid out for BLAS."""
        adjusted, basis = self.adjusted, self.adjusted.basis.astype(np.float32)
        places = np.flatnonzero(chosen)
        for rows in adjusted.cohort.dense(chosen):
            at, places = np.split(places, [len(rows)])
            scores = adjusted.scores[at]
            yield at, scipy.linalg.blas.sgemm(-1.0, basis, scores, 1.0, rows.T, trans_b=True)

    def _products(self, chosen: Bools) -> Floats:
        """The lower triangle of the sum of these adjusted variants' outer products."""
        total = np.zeros((len(self.adjusted.basis),) * 2, np.float32, order="F")
        for _, x in self._dense(chosen):
            total = scipy.linalg.blas.ssyrk(1.0, x, 1.0, total, lower=True, overwrite_c=True)
        return total

    @cached_property
    def _all_products(self) -> Floats:
        announce("Computing kinship")
        return self._products(self.used)

    @cached_property
    def _eigenpairs(self) -> tuple[Floats, Floats]:
        basis = self.adjusted.basis
        # The basis is moved to a negative eigenvalue, where it can be told from the rest.
        matrix = self._all_products.astype(float) * self.weight - basis @ basis.T
        values, vectors = scipy.linalg.eigh(matrix, driver="evd", overwrite_a=True)
        return np.maximum(values[basis.shape[1] :], 0), vectors[:, basis.shape[1] :]

    def _kinship(self, columns: Floats, groups: tuple[Ints, Floats] | None = None) -> Floats:
        return self.adjusted.project(self.adjusted.cohort.kinship(columns, self.used * 1.0, groups))

    def spectrum(self, trait: Floats) -> KinshipSpectrum:
        """Exact, or by stochastic Lanczos quadrature (Border and Becker 2019)."""
        if self.is_exact:
            values, vectors = self._eigenpairs
            return KinshipSpectrum(
                values=values, counts=np.ones(len(values)), squares=(trait @ vectors) ** 2
            )
        probes = np.random.default_rng([self.seed, 2]).choice(
            [-1.0, 1.0], (len(trait), PANEL_WIDTH - 1)
        )
        start, before = np.column_stack([trait / trait.std(), self.adjusted.project(probes)]), None
        search = Lanczos(lambda columns: self.weight * self._kinship(columns), start)
        while True:
            search.step()
            announce(f"Estimating heritability: pass {search.steps}")
            squares = (start.T @ search.basis @ search.axes) ** 2
            spectrum = KinshipSpectrum(
                values=np.maximum(search.values, 0),
                counts=squares[1:].sum(axis=0) * self.adjusted.df / squares[1:].sum(),
                squares=squares[0],
            )
            ratio = np.array(spectrum.best_ratio())
            # The quadrature has converged where it matters when a step leaves the likelihood alone.
            change = abs(spectrum.deviance(ratio) - before.deviance(ratio)) if before else np.inf
            before = spectrum
            if search.exhausted or change < 0.05 or search.steps > 100:
                return spectrum

    def _multiples(self, ratio: float, segments: Segments) -> Floats:
        """For each segment, the multiple of the others' products that is their scaled kinship."""
        sums = np.bincount(segments.group, self._squares, len(segments.counts_for))
        totals = sums @ segments.counts_for
        return ratio * len(self.adjusted.basis) / np.where(totals > 0, totals, np.inf)

    def _formed(self, trait: Floats, ratio: float, segments: Segments) -> tuple[Floats, Floats]:
        """The trait times each segment's inverse covariance, and each variant's information."""
        multiples, tested = self._multiples(ratio, segments), self.adjusted.tested
        solved, information = np.zeros((len(trait), len(multiples))), np.full(len(tested), np.nan)
        for group in np.unique(segments.group[tested]):
            announce(f"Testing with the mixed model: part {group + 1} of {len(multiples)}")
            matrix = self._products(self.used & ~segments.counts_for[segments.group, group])
            np.subtract(self._all_products, matrix, out=matrix)
            matrix *= multiples[group]
            # Rounding must not leave a negative eigenvalue, however large the ratio.
            matrix[np.diag_indices(len(matrix))] += 1 + 1e-6 * ratio
            root = scipy.linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
            single = trait.astype(np.float32)
            solved[:, group] = scipy.linalg.cho_solve((root, True), single, check_finite=False)
            for at, x in self._dense(tested & (segments.group == group)):
                whitened = scipy.linalg.blas.strsm(1.0, root, x, lower=True, overwrite_b=True)
                information[at] = squared_norms(whitened.T)
        return solved, information

    def _iterated(
        self, trait: Floats, ratio: float, segments: Segments
    ) -> tuple[Floats, Floats, float]:
        """The same by conjugate gradients. A variant's information is then its squares times a
        factor, measured on a sample of variants (Svishcheva and others 2012)."""
        multiples, tested = self._multiples(ratio, segments), np.flatnonzero(self.adjusted.tested)
        count, chosen = len(multiples), np.zeros(len(segments.group), bool)
        size = min(20 + -(count + 20) % PANEL_WIDTH, len(tested))
        chosen[np.random.default_rng([self.seed, 3]).choice(tested, size, replace=False)] = True
        sample = np.hstack([x for _, x in self._dense(chosen)]).astype(float)
        serves = np.append(np.arange(count), segments.group[chosen])
        groups = segments.group, (segments.counts_for * multiples)[:, serves]
        targets = self.adjusted.project(np.hstack([np.repeat(trait[:, None], count, 1), sample]))
        announce("Testing with the mixed model")
        solved = conjugate_gradients(lambda v: v + self._kinship(v, groups), targets)
        factors = (sample * solved[:, count:]).sum(axis=0) / self.adjusted.squares[chosen]
        spread = float(factors.std() / factors.mean())
        return solved[:, :count], factors.mean() * self.adjusted.squares, spread

    def fit(self, trait: Floats, ratio: float, segments: Segments) -> MixedModelFit:
        """Wald's test of each variant, at the ratio that was estimated without it."""
        spread = 0.0
        if not self.is_exact:
            solved, information, spread = self._iterated(trait, ratio, segments)
        if self.is_exact or (spread > MOST_SPREAD and len(trait) <= MOST_FORMED):
            (solved, information), spread = self._formed(trait, ratio, segments), 0.0
        score, totals = segments.own(self.adjusted.times(solved)), trait @ solved
        return MixedModelFit(
            tests=Tests.of(information, score, totals[segments.group], self.adjusted.df - 1),
            residual=solved.mean(axis=1),
            score=score,
            information=information,
            noise=float(totals.mean() / self.adjusted.df),
            spread=spread,
        )
