"""Score the ranks of a linear factor model on rows that it was not fitted to."""

import numpy as np

from deconfounder.factors.linear.fit import Factors, Noise, fit_factors
from deconfounder.factors.linear.rows import Sample
from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.numerics.blocks import map_blocks
from deconfounder.numerics.covariance import Covariance, is_formed

_PATIENCE = 3  # ranks tried beyond the best


class _Fold:
    """Each rank starts from the fit of the rank below."""

    def __init__(self, train: Sample | Covariance, test: Sample | Covariance, share: float):
        self.train, self.test, self.share = train, test, share
        self.factors: Factors | None = None

    def score(self, rank: int, noise: Noise) -> float:
        if isinstance(self.train, Sample) and isinstance(self.test, Sample):
            tolerance = 0.01 * self.train.rows.shape[1]
            self.factors = self.train.fit(rank, noise, start=self.factors, tolerance=tolerance)
            return self.share * self.test.expected(self.factors)[2]
        assert isinstance(self.train, Covariance) and isinstance(self.test, Covariance)
        tolerance = 0.01 * len(self.train.variances)
        # Ranks that are far too low converge slowest, and are beaten whatever their last digits.
        self.factors = fit_factors(
            self.train, rank, noise, start=self.factors, tolerance=tolerance, slack=1e-3
        )
        return self.share * self.factors.log_score(self.test)


def _folds(sample: Sample, fold_of_row: Ints) -> list[_Fold]:
    held = [fold_of_row == fold for fold in range(fold_of_row.max() + 1)]
    if sample.incomplete.any() or not is_formed(*sample.rows.shape):
        # A million held-out entries tell the ranks apart without the other folds.
        held = held[: -(-5_000_000 // sample.rows.size)]
        total = np.sum(held)
        return [_Fold(sample.take(~rows), sample.take(rows), rows.sum() / total) for rows in held]

    def cross_products(rows: Ints) -> Floats:
        block = sample.rows[rows]
        return block.T @ block / sample.total

    parts = map_blocks(cross_products, [np.flatnonzero(rows) for rows in held])
    whole = np.sum(parts, axis=0)
    folds = []
    for part, share in zip(parts, np.mean(held, axis=1), strict=True):
        train = (whole - part) / (1 - share)
        # A rare column can vary in the held-out rows alone, and would then decide the score.
        thin = np.flatnonzero(np.diag(train) < np.diag(whole) / 2)
        train[thin, thin] = whole[thin, thin]
        test = Covariance.of_matrix(part / share, sample.count * share)
        folds.append(_Fold(Covariance.of_matrix(train, sample.count * (1 - share)), test, share))
    return folds


def score_ranks(sample: Sample, fold_of_row: Ints, noise: Noise, largest: int) -> Floats:
    """The held-out log score per row of ranks 0, 1, ..., until it has stopped improving."""
    folds = _folds(sample, fold_of_row)
    scores: list[float] = []
    for rank in range(largest + 1):
        scores.append(sum(map_blocks(lambda fold, k=rank: fold.score(k, noise), folds)))  # type: ignore[misc]
        if rank >= np.argmax(scores) + _PATIENCE:
            break
    return np.array(scores)
