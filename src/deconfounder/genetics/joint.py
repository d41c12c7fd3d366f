"""All variants fitted together, and each then tested beside the fit of the others."""

from dataclasses import dataclass

import numpy as np

from deconfounder.genetics import shrinkage
from deconfounder.genetics.loco import Segments
from deconfounder.genetics.regression import Adjusted, Tests
from deconfounder.numerics.arrays import Floats, squared_norms
from deconfounder.numerics.blocks import serial_blas
from deconfounder.numerics.packed import PER_WORD
from deconfounder.report.progress import announce

_MOST_SWEEPS = 50


@dataclass(frozen=True, kw_only=True, eq=False)
class JointFit:
    effects: Floats  # posterior means; zero for a variant that was not tested
    df: Floats  # the degrees of freedom that each variant uses


def fit_jointly(adjusted: Adjusted, trait: Floats) -> JointFit:
    """Coordinate ascent under a learned mixture prior (Kim, Wang, Carbonetto and Stephens 2024).

    ``trait`` is already adjusted.
    """
    cohort, tested, scale = adjusted.cohort, adjusted.tested, np.sqrt(trait @ trait / adjusted.df)
    squares, trait, noise = adjusted.squares[tested], trait / scale, 1.0
    alone = adjusted.times(trait[:, None])[tested, 0] / squares
    variances = shrinkage.prior_variances(alone, np.sqrt(noise / squares))
    # Linked variants repeat each signal, so the first prior is sparse whatever they suggest.
    weights = np.append(1, np.full(len(variances) - 1, 1 / len(alone)))
    raw = np.pad(trait, (0, -len(trait) % PER_WORD)).astype(np.float32)
    raw_scores, state = np.zeros(adjusted.basis.shape[1]), np.zeros((len(tested), 3))
    residual = trait
    with serial_blas():
        for count in range(_MOST_SWEEPS):
            announce(f"Fitting all variants together: pass {count + 1}")
            for block in cohort.blocks:
                shrinkage.sweep(
                    block.words,
                    block.mean,
                    np.flatnonzero(tested[block.span]),
                    adjusted.scores[block.span],
                    adjusted.squares[block.span],
                    (noise, variances, weights),
                    (len(trait), raw, raw_scores),
                    state[block.span],
                )
            before, residual = residual, adjusted.project(raw[: len(trait)].astype(float))
            uncertainty = squares * state[tested, 1]
            slopes = uncertainty / noise
            if count > 1 and squared_norms(residual - before) < 1e-4 * squared_norms(residual):
                break
            noise = max((residual @ residual + uncertainty.sum()) / adjusted.df, 1e-6)
            weights = shrinkage.fit_weights(state[tested, 2], np.sqrt(noise / squares), variances)
    df = np.zeros(len(tested))
    df[tested] = slopes
    return JointFit(effects=state[:, 0] * scale, df=df)


def debiased(
    adjusted: Adjusted, trait: Floats, fit: JointFit, segments: Segments | None
) -> tuple[Tests, Floats]:
    """Each variant's test with the fit of other segments taken out, or with no segments, that
    of all other variants; and a typical residual.

    The fit absorbs a share of any one variant's effect, which its degrees of freedom give, and
    the residual is scaled up to restore it (Bellec and Zhang 2022).
    """
    df, squares, used = adjusted.df, adjusted.squares, fit.df.sum()
    columns = fit.effects[:, None].astype(np.float32)
    residual = trait[:, None] - adjusted.project(adjusted.cohort.combine(columns))
    if segments is None:
        residual /= 1 - used / df
        shift = adjusted.times(residual)[:, 0] / squares
        total = squared_norms(residual.T) + (fit.effects * (fit.effects + 2 * shift)) * squares
        total = np.maximum(
            total, squared_norms(residual.T) / 2 + (fit.effects + shift) ** 2 * squares
        )
        return Tests.of(squares, (fit.effects + shift) * squares, total, df - 1), residual[:, 0]
    left_out = ~segments.counts_for
    restored = adjusted.project(adjusted.cohort.combine(columns * left_out[segments.group]))
    own_df = np.bincount(segments.group, fit.df, len(left_out)) @ left_out
    targets = restored + residual * (df - own_df) / (df - used)
    totals = squared_norms(targets.T)[segments.group]
    tests = Tests.of(squares, segments.own(adjusted.times(targets)), totals, df - 1)
    return tests, targets.mean(axis=1)
