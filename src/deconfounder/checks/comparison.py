"""Choose among families of factor models, and the rank within one."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import chdtrc

from deconfounder import factors
from deconfounder.checks.predictive import HeldOut, Trial, gain
from deconfounder.core.arrays import Floats, squared_norms
from deconfounder.core.blocks import sum_over_rows
from deconfounder.core.latent.factor_fit import largest_rank
from deconfounder.core.linear.components import leading_axes
from deconfounder.core.linear.families import NORMAL, POISSON
from deconfounder.errors import InputError
from deconfounder.factors.gaussian import PooledFactorAnalysis
from deconfounder.present.progress import announce
from deconfounder.wording import counted

CLEAR_GAIN = 3.0  # standard errors
_MOST_RANK = 20
_SAMPLED_ROWS = 5000  # families are compared on this many, if there are twice as many


def search_rank(
    family: Callable[..., factors.FactorModel], data: HeldOut, ranks: Iterable[int]
) -> Trial | None:
    """Go up while the held-out score clearly improves or dependence remains."""
    best: Trial | None = None
    for rank in ranks:
        model = family(rank=rank)
        announce(f"Trying {type(model).__name__} with {counted(rank, 'factor')}")
        try:
            trial = Trial(model, data)
        except InputError:
            if best is None:
                raise
            break
        improvement = np.inf if best is None else gain(trial.log_scores, best.log_scores)
        if best and improvement < 2 and (improvement < -1 or not best.dependence.remains):
            break
        best = trial
    return best


def lowest_rank(family: object) -> int:
    """Shares that sum to one need two parts to vary."""
    return 2 if family in (factors.GaussianMixture, factors.Admixture) else 1


def ranks_near(family: object, linear_rank: int) -> range:
    first = lowest_rank(family)
    if family is factors.QuadraticFactorModel:
        return range(1, 3)
    if family is factors.LogisticFactorAnalysis:
        # To a linear model, the products and powers of curved factors look like further factors.
        return range(max(math.isqrt(linear_rank) - 1, first), first + linear_rank + 3)
    return range(first + max(linear_rank - 2, 0), first + linear_rank + 3)


def looks_normal(rows: Floats, count: int) -> bool:
    """Mardia's test of skewness, and one of kurtosis, on the leading principal components."""
    centred = rows - rows.mean(axis=0)
    axes = leading_axes(centred, count) * np.sqrt(len(rows))
    width = axes.shape[1]

    def powers(span: slice) -> tuple[Floats, Floats]:
        columns = axes.T @ centred[span].T
        cubes = np.array([(columns * column) @ columns.T for column in columns])
        return cubes / len(rows), squared_norms(columns**2) / len(rows)

    third, fourth = sum_over_rows(powers, len(rows), width)
    skew = chdtrc(width * (width + 1) * (width + 2) / 6, len(rows) * (third**2).sum() / 6)
    tails = chdtrc(width, len(rows) * ((fourth - 3) ** 2).sum() / 24)
    return bool(min(skew, tails) > 1e-3)


def normal_trial(data: HeldOut, rank: int) -> Trial:
    """A normal model, which can match any correlation of two columns."""
    size = data.values.shape[1]
    if size < 3:
        return Trial(factors.PPCA(rank=1), data)
    return Trial(
        PooledFactorAnalysis(
            rank=min(max(rank, 1) + min(size - data.width, 2), largest_rank(size))
        ),
        data,
    )


def is_shared(trial: Trial) -> bool:
    return gain(trial.log_scores, trial.unaided_log_scores) > 2


@dataclass(frozen=True, eq=False)
class Comparison:
    trials: list[Trial]
    chosen: Trial | None  # None for the linear normal model


def _is_sound(trial: Trial) -> bool:
    fits = trial.fit.converged and not trial.dependence.remains and trial.noise_fits
    return fits and is_shared(trial)


def _searched(family: type, data: HeldOut, ranks: range, seed: int) -> Trial | None:
    # Beyond Ledermann's bound, only the shape of real columns can identify a model.
    is_real = data.families.is_normal.all()
    limit = _MOST_RANK if is_real else largest_rank(data.width) + lowest_rank(family) - 1
    allowed = [rank for rank in ranks if rank <= min(limit, _MOST_RANK)]
    return search_rank(partial(family, seed=seed), data, allowed)


def compare_families(data: HeldOut, linear_rank: int, seed: int) -> Comparison:
    """With many rows the families meet on a sample, and the winner is checked again on all."""
    if len(data.values) <= 2 * _SAMPLED_ROWS:
        return _compare(data, linear_rank, seed)
    found = _compare(data.sample(_SAMPLED_ROWS), linear_rank, seed)
    if found.chosen is None:
        return found
    model, trial = found.chosen.model, Trial(found.chosen.model, data)
    if trial.dependence.remains:
        higher = range(model.rank + 1, ranks_near(type(model), linear_rank).stop)
        trial = _searched(type(model), data, higher, seed) or trial
    return Comparison(found.trials, trial if _is_sound(trial) else None)


def _compare(data: HeldOut, linear_rank: int, seed: int) -> Comparison:
    """A family is taken only if it passes every check, and clearly beats the linear one.

    For real columns that is the normal model. For others it is the logistic one, because a
    density cannot be compared with a probability.
    """
    size, trials = data.width, data.families.trials
    is_real, only_causes = np.all(trials == NORMAL), size == data.values.shape[1]
    families: list[type] = [
        factors.QuadraticFactorModel if is_real else factors.LogisticFactorAnalysis
    ]
    if size >= 3:
        families.append(factors.GaussianMixture)
    if only_causes and POISSON in trials and NORMAL not in trials and not data.values.min():
        families.append(factors.PoissonFactorization)
    if only_causes and np.all(trials > 0) and np.isin(data.values, (0, 1, 2)).all() and 2 in trials:
        families.append(factors.Admixture)

    tried = [normal_trial(data, linear_rank)] if is_real else []
    for family in families:
        if trial := _searched(family, data, ranks_near(family, linear_rank), seed):
            tried.append(trial)
    if not tried:
        return Comparison([], None)
    baseline = tried[0]
    # Normal factors can mimic non-negative ones, but the rows' factors then do not look normal.
    natural = (factors.PoissonFactorization, factors.Admixture)
    if isinstance(tried[-1].model, natural) and not looks_normal(
        baseline.latent, baseline.model.rank
    ):
        baseline = tried[-1]
    others = [trial for trial in tried if trial is not baseline]
    better = [trial for trial in others if gain(trial.log_scores, baseline.log_scores) > CLEAR_GAIN]
    ranked = sorted(better, key=lambda trial: -trial.log_scores.mean()) + (
        [] if is_real else [baseline]
    )
    if POISSON in trials[:size]:
        # A confounder may act through the rates and not their logarithms, and then biases several
        # times as much as a log link allows. The linear model covers both.
        ranked = [t for t in ranked if not isinstance(t.model, factors.LogisticFactorAnalysis)]
    return Comparison(tried, next(filter(_is_sound, ranked), None))
