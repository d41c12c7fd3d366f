"""The bias that a linear factor model of the causes allows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from deconfounder.analyses.shared.factor_parts import linear_page, principal_loadings
from deconfounder.checks.structure import LinearStructure
from deconfounder.core.arrays import Bools, Floats, aligned, matrix_power, signs, squared_norms
from deconfounder.core.factor_posterior import FactorDraws
from deconfounder.present.parts import Page
from deconfounder.present.progress import announce
from deconfounder.wording import counted, named

_NORMAL_DRAWS = 200


@dataclass(frozen=True, kw_only=True, eq=False)
class Confounding:
    """For causes and an outcome whose residuals have unit variance."""

    loadings: Floats  # (draws, causes, rank): L
    remainder: Floats  # (draws, causes): further bias that the bounds must cover
    own_scale: Floats  # each cause's sd given the factors, signed as its loading on the first
    unidentified: Bools
    page: Page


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
    loadings = principal_loadings(loadings * (sign := _orientation(loadings))[:, None])
    rng = np.random.default_rng([structure.seed, 10])
    shocks = rng.standard_normal((_NORMAL_DRAWS // 2, len(noise), rank + 1))[:, place]
    shocks = np.concatenate([shocks, -shocks])
    leverage = squared_norms(np.linalg.qr(loadings / np.sqrt(noise)[:, None])[0])
    log_noise_error = (1 + count * (1 - leverage) ** 2 / 2) ** -0.5
    return FactorDraws(
        loadings=(loadings + shocks[..., 1:] * loading_error[:, None]) * sign[:, None],
        noise=noise * np.exp(shocks[..., 0] * log_noise_error),
    )


def _orientation(loadings: Floats) -> Floats:
    return signs(principal_loadings(loadings)[:, 0]) if loadings.size else np.ones(len(loadings))


def linear_confounding(
    structure: LinearStructure, given: int | None, index: pd.Index
) -> Confounding:
    size = len(index)
    if not structure.largest:
        reason = (
            f"A factor model of {counted(size, 'cause')} is not identified: a factor needs three. "
            "Nothing is adjusted, and the data put no bound on the bias."
        )
        return Confounding(
            loadings=np.zeros((1, size, 0)),
            remainder=np.zeros((1, size)),
            own_scale=np.ones(size),
            unidentified=np.ones(size, dtype=bool),
            page=Page(assumptions=(reason,)),
        )
    choice = structure.choose_by_held_out() if given is None else structure.given(given)
    rank, mode = choice.rank, structure.mode(choice.rank)
    announce(f"Drawing from the model with {counted(rank, 'factor')}")
    draws = _factor_draws(structure, max(rank, 1))
    loadings = aligned(bias_loadings(draws))
    remainder, sentences = np.zeros(loadings.shape[:2]), []
    if not rank:
        loadings, remainder = loadings[..., :0], np.sqrt(squared_norms(loadings))
        sentences.append(
            "No factor is used, so nothing is adjusted. That does not show that there is no "
            "confounding: the bounds allow for one factor, as strong as the causes' correlations "
            "permit."
        )
    if choice.incomplete or (choice.dependence and choice.dependence.remains):
        remainder = np.sqrt(
            np.maximum(_whole_reach(structure, mode.noise) - squared_norms(loadings), remainder**2)
        )
        sentences.append(
            "The factors leave some correlation among the causes, and the bounds are widened to "
            "cover it."
        )
    if (unidentified := structure.unidentified(rank)).any():
        sentences.append(
            f"A factor needs three causes, and one rests on {named(index[unidentified])} with at "
            "most one other. The model is not identified there, and the data put no bound on the "
            "bias."
        )
    if structure.noise == "equal":
        sentences.append(
            "Each cause has the same share of variance that the factors do not explain (PPCA)."
        )
    page = linear_page(structure, choice, draws.diagnostics, index)
    return Confounding(
        loadings=loadings,
        remainder=remainder,
        own_scale=_orientation(mode.loadings) * np.sqrt(mode.noise),
        unidentified=unidentified,
        page=page.joined(Page(assumptions=tuple(sentences))),
    )


def _whole_reach(structure: LinearStructure, noise: Floats) -> Floats:
    """``|L|²`` if the noise shrinks until factors can account for every correlation.

    For any noise that leaves a positive semi-definite rest, ``L L' = inv(Psi) - inv(Sigma)``.
    """
    rows = structure.sample.rows
    covariance = rows.T @ rows / structure.sample.total
    shrinkage = min(np.linalg.eigvalsh(covariance / np.sqrt(np.outer(noise, noise)))[0], 1)
    return 1 / (shrinkage * noise) - np.diag(np.linalg.inv(covariance))
