"""Variants and traits with covariates taken out, and a regression for each variant."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from deconfounder.genetics.p_values import normal_log_p, saddlepoint_log_p, student_log_p
from deconfounder.genetics.reading.genotypes import Cohort
from deconfounder.genetics.variant_regression import (
    RIDGE,
    each_without_missing,
    logistic_regressions,
)
from deconfounder.numerics import packed
from deconfounder.numerics.arrays import Bools, Floats, Ints, squared_norms
from deconfounder.numerics.glm import GlmFit, fit_glm


@dataclass(frozen=True, kw_only=True, eq=False)
class Tests:
    """For each variant, of its rarer allele. NaN where it was not tested."""

    estimate: Floats
    se: Floats
    log_p: Floats
    df: Floats | float  # infinite for a normal statistic
    corrected: int = 0  # p-values from the saddlepoint
    penalised: int = 0  # estimates by Firth's method

    @classmethod
    def of(cls, information: Floats, score: Floats, total: Floats, df: Floats | float) -> Self:
        """Least squares, from a variant's squares, its product with a trait, and the trait's."""
        estimate = score / information
        se = np.sqrt(np.maximum(total - score * estimate, 1e-15 * total) / df / information)
        return cls(estimate=estimate, se=se, log_p=student_log_p(estimate / se, df), df=df)

    def retested(self) -> Self:
        return replace(self, log_p=student_log_p(self.estimate / self.se, self.df))


@dataclass(frozen=True, eq=False)
class NullLogistic:
    """A binary trait, and its regression on a basis without any variant."""

    cases: Floats
    fit: GlmFit

    @classmethod
    def of(cls, basis: Floats, cases: Floats) -> Self:
        return cls(cases, fit_glm(basis * np.sqrt(len(basis)), cases, "logit", ridge=RIDGE))


def _called_only(
    words: Ints, _: Floats, has_gaps: Bools, products: Floats, *, columns: Floats, rank: int
) -> Floats:
    traits = products[:, rank:]
    out = np.column_stack([squared_norms(products[:, :rank]), traits, np.ones_like(traits)])
    if has_gaps.any():
        each_without_missing(words, np.flatnonzero(has_gaps), columns, rank, products, out)
    return out


def _logistic(words: Ints, mean: Floats, tested: Bools, *, fixed: tuple[Any, ...]) -> Floats:
    return logistic_regressions(words, mean, np.flatnonzero(tested), *fixed)


@dataclass(frozen=True, kw_only=True, eq=False)
class Adjusted:
    cohort: Cohort
    kept: Bools  # the variants that passed the filters
    basis: Floats  # (people, rank), orthonormal, with the intercept first
    traits: Floats  # (people, traits)
    scores: Floats  # (variants, rank): products with the basis
    products: Floats  # (variants, traits): products with the traits

    @classmethod
    def of(cls, cohort: Cohort, kept: Bools, basis: Floats, traits: Floats) -> Self:
        both = cohort.times(np.hstack([basis, traits]))
        scores, products = map(np.ascontiguousarray, np.hsplit(both, [basis.shape[1]]))
        return cls(
            cohort=cohort, kept=kept, basis=basis, traits=traits, scores=scores, products=products
        )

    def leading(self, rank: int) -> Self:
        """Adjusted for only the first columns of the basis."""
        return replace(self, basis=self.basis[:, :rank], scores=self.scores[:, :rank])

    @property
    def df(self) -> int:
        return len(self.basis) - self.basis.shape[1]

    @cached_property
    def squares(self) -> Floats:
        """Of each adjusted variant; NaN for one that is filtered out or that the basis explains."""
        left = self.cohort.squares - squared_norms(self.scores)
        return np.where(self.kept & (left > 1e-8 * self.cohort.squares), left, np.nan)

    @property
    def tested(self) -> Bools:
        return np.isfinite(self.squares)

    def project(self, columns: Floats) -> Floats:
        return columns - self.basis @ (self.basis.T @ columns)

    def times(self, columns: Floats) -> Floats:
        """The products of the adjusted variants with columns, in single precision."""
        return self.cohort.times(self.project(columns).astype(np.float32)).astype(float)

    def weighted_squares(self, weights: Floats) -> Floats:
        """Of each adjusted variant, with a weight for each person."""
        weighted = self.basis * weights[:, None]
        column = weights[:, None].astype(np.float32)
        raw = self.cohort.stacked(partial(packed.squares_times, columns=column))[:, 0]
        crossed = self.cohort.times(weighted.astype(np.float32))
        through = (self.scores @ (self.basis.T @ weighted) - 2 * crossed) * self.scores
        return np.maximum(raw + through.sum(axis=1), weights.min() * self.squares)

    def with_filled_calls(self, at: int) -> Tests:
        """One trait's regressions, with each variant's mean in place of its missing calls."""
        trait = self.traits[:, at]
        score = self.products[:, at] - self.scores @ (trait @ self.basis)
        return Tests.of(self.squares, score, squared_norms(self.project(trait)), self.df - 1)

    def least_squares(self) -> list[Tests]:
        """For each trait. People without a call are left out of that variant's regression."""
        cohort, (_, rank), residuals = self.cohort, self.basis.shape, self.project(self.traits)
        lengths = np.sqrt(squared_norms(residuals.T))
        products = (self.products - self.scores @ (self.basis.T @ self.traits)) / lengths
        step = partial(
            _called_only, columns=np.hstack([self.basis, residuals / lengths]), rank=rank
        )
        has_gaps = self.tested & (cohort.called < cohort.n_people)
        parts = cohort.stacked(step, has_gaps, np.hstack([self.scores, products]))
        left, df = cohort.squares - parts[:, 0], cohort.called - rank - 1.0
        left[~(self.tested & (left > 1e-8 * cohort.squares) & (df > 0))] = np.nan
        return [
            Tests.of(left, score * length, total * length**2, np.maximum(df, 1))
            for score, total, length in zip(*np.split(parts.T[1:], 2), lengths, strict=True)
        ]

    def logistic(self, null: NullLogistic) -> Tests:
        """Wald's test, or where the score is skewed, the score test with a saddlepoint tail.

        ``null`` was fitted on this basis.
        """
        n_people = len(null.cases)
        rows = np.vstack([self.basis.T * np.sqrt(n_people), null.cases]).astype(np.float32)
        rows = np.ascontiguousarray(np.pad(rows, ((0, 0), (0, -n_people % packed.PER_WORD))))
        step = partial(_logistic, fixed=(rows[:-1], rows[-1], null.fit.coefficients, n_people))
        estimate, se, score, information, penalised = self.cohort.stacked(step, self.tested).T
        log_p, score = normal_log_p(estimate / se), np.where(np.isnan(se), np.nan, score)
        variances = information / null.fit.curvature.sum()
        skewed, log_p_skewed = saddlepoint_log_p(null.fit.slope, variances, score)
        log_p[skewed] = log_p_skewed
        return Tests(
            estimate=estimate,
            se=se,
            log_p=log_p,
            df=np.inf,
            corrected=int(skewed.sum()),
            penalised=int(np.nansum(penalised)),
        )
