"""The bias that any other factor model allows, with its own error found by the bootstrap."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from deconfounder.causes.confounding import (
    Confounding,
    FamilyFindings,
    Substitute,
    any_bias,
    standardising,
    widest_bias,
)
from deconfounder.data.matrices import already_screened
from deconfounder.data.study import Study
from deconfounder.factors import FactorFit, Latent
from deconfounder.factors.checks.comparison import looks_normal
from deconfounder.factors.checks.page import orientation
from deconfounder.factors.checks.predictive import Trial
from deconfounder.factors.linear.rows import Sample
from deconfounder.factors.traits import traits_of
from deconfounder.numerics.arrays import Bools, Floats, Ints, aligned, matrix_power
from deconfounder.numerics.blocks import map_blocks
from deconfounder.report.progress import announce

REPLICATES = 20
_MOST_RESAMPLED = 20_000


def _refit(trial: Trial, fit: Any, values: Floats) -> FactorFit:
    with already_screened():
        return fit.refit(values) if hasattr(fit, "refit") else trial.model.fit(values)


def resample(clusters: Ints, rng: np.random.Generator) -> Ints:
    """The rows of a bootstrap sample of whole clusters."""
    count = clusters.max() + 1
    times = np.bincount(rng.integers(count, size=count), minlength=count)
    return np.repeat(np.arange(len(clusters)), times[clusters])


def _resampled_rows(order: Ints, clusters: Ints | None, rng: np.random.Generator) -> Ints:
    """With very many rows it takes fewer, which overstates the model's error."""
    return (
        rng.choice(order, min(len(order), _MOST_RESAMPLED))
        if clusters is None
        else resample(clusters, rng)
    )


def mirrored(fits: Sequence[Floats]) -> Floats:
    """Draws about the fit to all rows, which comes first. Twenty replicates make forty."""
    shifts = np.array(fits[1:]) - np.mean(fits[1:], axis=0)
    return fits[0] + np.concatenate([shifts, -shifts])


class _Bias:
    """``L = Lambda S^(-1/2)`` for any fit, always in the coordinates of the first."""

    def __init__(self, study: Study, sample: Sample, spread: Floats, first: Latent):
        self.projection, self.spread = study.projection, spread
        self.rows, self.df = sample.rows, sample.total
        self.inverse = np.linalg.inv(self.rows.T @ self.rows)
        self.reference = self.projection.residuals(first.mean) @ standardising(first)

    def of(
        self, fit: FactorFit, posterior: Latent, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """L; the substitute on the scale of w; each cause's noise; and L for the bounds."""
        to_unit = standardising(posterior, self.reference.shape[1])
        substitute = self.projection.residuals(posterior.mean)
        left, _, right = np.linalg.svd((substitute @ to_unit).T @ self.reference)
        to_unit = to_unit @ left @ right
        substitute = substitute @ to_unit
        slopes = self.inverse @ (self.rows.T @ substitute)
        rest = substitute - self.rows @ slopes
        unknown = rest.T @ rest / self.df + to_unit.T @ posterior.mean_covariance @ to_unit
        whiten = matrix_power(unknown + 1e-5 * np.eye(len(unknown)), -0.5)

        # The outcome may follow any function of the factors; the worst are the causes' means.
        signal = (
            self.projection.residuals(fit.reconstruct(posterior.draw(rng))[:, : len(self.spread)])
            / self.spread
        )
        shared = signal.T @ signal / self.df
        noise = np.clip(1 - np.diag(shared), 0.002, 1)
        bounding = any_bias(shared + np.diag(noise), noise)[:, : 4 * len(whiten) + 8]
        return slopes @ whiten, posterior.mean @ to_unit @ whiten, noise, bounding


def _is_exact(trial: Trial) -> bool:
    """Groups can have any shares, but normal factors must also look normal."""
    traits, rank = traits_of(trial.model), trial.model.rank
    return rank <= traits.exact_up_to and (traits.sums_to_one or looks_normal(trial.latent, rank))


def nonlinear_confounding(
    study: Study, sample: Sample, spread: Floats, trial: Trial, unidentified: Bools
) -> Confounding:
    values, name, size = trial.data.values, type(trial.model).__name__, sample.rows.shape[1]
    rng = np.random.default_rng([trial.data.seed, 11])
    fit = _refit(trial, trial.fit, values)
    posterior = fit.infer(values)
    bias = _Bias(study, sample, spread, posterior)
    results = [bias.of(fit, posterior, rng)]
    announce(f"Bootstrapping the {name}")

    def replicate(stream: np.random.Generator) -> tuple[Floats, Floats, Floats, Floats]:
        again = _refit(
            trial, fit, values[_resampled_rows(trial.data.order, study.clusters, stream)]
        )
        return bias.of(again, again.infer(values), stream)

    results += map_blocks(replicate, rng.spawn(REPLICATES))
    loadings, curves, noises, boundings = zip(*results, strict=True)
    fits = not trial.dependence.remains and trial.noise_fits and not unidentified.any()
    bounding = (
        aligned(np.array(boundings)) if fits else widest_bias(sample.rows, sample.total, noises[0])
    )
    return Confounding(
        rank=trial.model.rank,
        loadings=mirrored(loadings),
        bounding=bounding,
        noise=noises[0],
        orientation=orientation(sample.rows.T @ bias.reference),
        unidentified=unidentified,
        substitute=Substitute(
            posterior=posterior, reconstruct=lambda z: fit.reconstruct(z)[:, :size], fit=fit
        ),
        curves=list(curves),
        is_exact=_is_exact(trial),
        model=FamilyFindings(trial=trial, converged=fit.converged, fits=fits),
    )
