"""Choose among families of factor models, and the rank within one."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from deconfounder.errors import InputError
from deconfounder.factors.catalogue import build, families
from deconfounder.factors.checks.predictive import HeldOut, Trial, gain
from deconfounder.factors.linear.fit import largest_rank
from deconfounder.factors.models.gaussian import PPCA, PooledFactorAnalysis
from deconfounder.factors.traits import ColumnKinds, traits_of
from deconfounder.numerics.arrays import Floats, squared_norms
from deconfounder.numerics.blocks import sum_over_rows
from deconfounder.numerics.components import leading_axes
from deconfounder.numerics.families import NORMAL, POISSON
from deconfounder.report.progress import announce
from deconfounder.wording import counted

CLEAR_GAIN = 3.0  # standard errors
_MOST_RANK = 20
_SAMPLED_ROWS = 5000  # families are compared on this many, if there are twice as many


def search_rank(family: type, data: HeldOut, ranks: Iterable[int], seed: int) -> Trial | None:
    """Go up while the held-out score clearly improves or dependence remains."""
    best: Trial | None = None
    for rank in ranks:
        model = build(family, rank, seed)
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
        return Trial(PPCA(rank=1), data)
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
    limit = _MOST_RANK if is_real else largest_rank(data.width) - 1 + traits_of(family).lowest_rank
    allowed = [rank for rank in ranks if rank <= min(limit, _MOST_RANK)]
    return search_rank(family, data, allowed, seed)


def compare_families(data: HeldOut, linear_rank: int, seed: int) -> Comparison:
    """With many rows the families meet on a sample, and the winner is checked again on all."""
    if len(data.values) <= 2 * _SAMPLED_ROWS:
        return _compare(data, linear_rank, seed)
    found = _compare(data.sample(_SAMPLED_ROWS), linear_rank, seed)
    if found.chosen is None:
        return found
    model, trial = found.chosen.model, Trial(found.chosen.model, data)
    if trial.dependence.remains:
        higher = range(model.rank + 1, traits_of(model).ranks_near(linear_rank).stop)
        trial = _searched(type(model), data, higher, seed) or trial
    return Comparison(found.trials, trial if _is_sound(trial) else None)


def _compare(data: HeldOut, linear_rank: int, seed: int) -> Comparison:
    """A family is taken only if it passes every check, and clearly beats the linear one.

    For real columns that is the normal model. For others it is the logistic one, because a
    density cannot be compared with a probability.
    """
    size, trials = data.width, data.families.trials
    is_real, only_causes = np.all(trials == NORMAL), size == data.values.shape[1]
    kinds = ColumnKinds(
        count=size,
        are_real=bool(is_real),
        are_counts=POISSON in trials and NORMAL not in trials and not data.values.min(),
        are_alleles=2 in trials
        and bool(trials.min() > 0 and np.isin(data.values, (0, 1, 2)).all()),
    )
    tried = [normal_trial(data, linear_rank)] if is_real else []
    for family in families().values():
        own = traits_of(family)
        is_tried = own.suits(kinds) and (only_causes or own.any_columns)
        if is_tried and (trial := _searched(family, data, own.ranks_near(linear_rank), seed)):
            tried.append(trial)
    if not tried:
        return Comparison([], None)
    baseline = tried[0]
    # Normal factors can mimic non-negative ones, but the rows' factors then do not look normal.
    natural = [trial for trial in tried if traits_of(trial.model).non_negative]
    if natural and not looks_normal(baseline.latent, baseline.model.rank):
        baseline = natural[-1]
    others = [trial for trial in tried if trial is not baseline]
    better = [trial for trial in others if gain(trial.log_scores, baseline.log_scores) > CLEAR_GAIN]
    ranked = sorted(better, key=lambda trial: -trial.log_scores.mean()) + (
        [] if is_real else [baseline]
    )
    if POISSON in trials[:size]:
        # A confounder may act through the rates and not their logarithms, and then biases several
        # times as much as a log link allows. The linear model covers both.
        ranked = [t for t in ranked if not traits_of(t.model).generalised_linear]
    return Comparison(tried, next(filter(_is_sound, ranked), None))
