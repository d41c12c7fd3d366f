"""The bias that a linear factor model of the causes allows."""

import numpy as np

from deconfounder.causes.confounding import Confounding, LinearFindings, Substitute, widest_bias
from deconfounder.data.study import Study
from deconfounder.factors.checks.page import orientation, principal_loadings
from deconfounder.factors.linear.fit import Factors
from deconfounder.factors.linear.posterior import FactorDraws
from deconfounder.factors.linear.rows import infer_latent
from deconfounder.factors.linear.structure import LinearStructure, RankChoice
from deconfounder.factors.models.gaussian import GaussianLatent
from deconfounder.numerics.arrays import Floats, aligned, matrix_power, squared_norms
from deconfounder.report.progress import announce
from deconfounder.wording import counted

_NORMAL_DRAWS = 200


def bias_loadings(draws: FactorDraws) -> Floats:
    """``L = Lambda S^(-1/2)``, where here ``Lambda = inv(Psi) Gamma S``."""
    weights = draws.loadings / draws.noise[..., None]
    precision = np.eye(weights.shape[2]) + draws.loadings.mT @ weights
    return weights @ matrix_power(precision, -0.5)


def _factor_draws(structure: LinearStructure, rank: int) -> FactorDraws:
    draws, loading_error = structure.uncertain(rank)
    if structure.is_sampled:
        return draws
    loadings, noise, count = draws.loadings[0], draws.noise[0], structure.sample.count
    # Giving out the noise by size of loading keeps it with its cause, in any order and coding.
    place = np.argsort(np.argsort(squared_norms(loadings) / noise))
    loadings = principal_loadings(loadings * (sign := orientation(loadings))[:, None])
    rng = np.random.default_rng([structure.seed, 10])
    shocks = rng.standard_normal((_NORMAL_DRAWS // 2, len(noise), rank + 1))[:, place]
    shocks = np.concatenate([shocks, -shocks])
    leverage = squared_norms(np.linalg.qr(loadings / np.sqrt(noise)[:, None])[0])
    log_noise_error = (1 + count * (1 - leverage) ** 2 / 2) ** -0.5
    # The error of the factors' own covariance moves all loadings together. Drawn apart, it would
    # make two all but equal causes look like exact measures of two different factors.
    shared = rng.standard_normal((_NORMAL_DRAWS // 2, rank, rank)) / np.sqrt(8 * count)
    shared = np.concatenate([shared, -shared])
    errors = loadings @ (shared + shared.mT) + shocks[..., 1:] * loading_error[:, None]
    return FactorDraws(
        loadings=(loadings + errors) * sign[:, None],
        noise=noise * np.exp(shocks[..., 0] * log_noise_error),
    )


def linear_confounding(
    study: Study, structure: LinearStructure, spread: Floats, choice: RankChoice
) -> Confounding:
    size = structure.size
    if not structure.largest:
        return Confounding(
            rank=0,
            loadings=np.zeros((1, size, 0)),
            bounding=widest_bias(structure.sample.rows, structure.sample.total, np.ones(size)),
            noise=np.ones(size),
            orientation=np.ones(size),
            substitute=None,
            unidentified=np.ones(size, dtype=bool),
            model=LinearFindings(structure=structure, choice=choice),
        )
    rank, mode = choice.rank, structure.mode(choice.rank)
    announce(f"Drawing from the model with {counted(rank, 'factor')}")
    draws = _factor_draws(structure, max(rank, 1))
    loadings = aligned(bias_loadings(draws))
    bounding = None
    if not rank:
        loadings, bounding = loadings[..., :0], loadings
    if choice.incomplete:
        bounding = widest_bias(
            structure.sample.rows, structure.sample.total, structure.least_noise(rank)
        )
    return Confounding(
        rank=rank,
        loadings=loadings,
        bounding=bounding,
        noise=mode.noise,
        orientation=orientation(mode.loadings),
        substitute=_substitute(study, structure, spread, mode) if rank else None,
        unidentified=structure.unidentified(rank),
        missed=choice.missed,
        model=LinearFindings(structure=structure, choice=choice, diagnostics=draws.diagnostics),
    )


def _substitute(
    study: Study, structure: LinearStructure, spread: Floats, mode: Factors
) -> Substitute:
    rows, causes = structure.sample.rows, study.values["causes"]
    if study.weights is not None:
        rows = rows / study.projection.root_weights[:, None]
    return Substitute(
        posterior=GaussianLatent(*infer_latent(rows, mode)[:2]),
        reconstruct=lambda z: causes - (rows - z @ mode.loadings.T) * spread,
    )
