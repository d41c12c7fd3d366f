"""Limits on the outcome's confounded share, from what is known of its noise (thesis appendix C.3).

The share is one less the noise's. That fixes the length of w and says nothing of its direction.
"""

import numpy as np
from scipy.special import chdtri, ndtri

from deconfounder.causes.outcome import OutcomeRegression
from deconfounder.confounding.naive import residual_sample
from deconfounder.data.arguments import number
from deconfounder.data.study import Study
from deconfounder.errors import InputError
from deconfounder.factors.linear.structure import LinearStructure
from deconfounder.numerics.arrays import cluster_sums, squared_norms


def noise_limit(
    study: Study, naive: OutcomeRegression, noise_sd: float | None, level: float, seed: int
) -> float:
    """An upper confidence limit for the share."""
    roles = [role for role in ("replicates", "other_outcomes") if role in study.names]
    if len(roles) + (noise_sd is not None) > 1:
        raise InputError("Give only one of `noise_sd`, `replicates` and `other_outcomes`.")
    if not roles and noise_sd is None:
        return 1.0
    df, sure, y = naive.regression.slopes.df[0], (1 + level) / 2, naive.regression.residuals
    if noise_sd is not None:
        largest = naive.latent_sd * np.sqrt(df / chdtri(df, sure))
        if number("noise_sd", noise_sd, 0) > naive.latent_sd * np.sqrt(df / chdtri(df, 0.9999)):
            raise InputError(
                f"`noise_sd` is {noise_sd:g}, but all of the outcome's residual has an sd of only "
                f"{naive.latent_sd:.3g}."
            )
        share = 1 - (noise_sd / largest) ** 2
    elif roles == ["replicates"]:
        others = naive.free_of_regressors(study.values["replicates"]).mean(axis=1)
        share = others @ y[:, 0] / squared_norms(y[:, 0])
        _require_same_scale(study, naive)
        share += (
            ndtri(sure)
            * np.linalg.norm(y[:, 0] * (others - share * y[:, 0]))
            / squared_norms(y[:, 0])
        )
    else:
        if len(study.names["other_outcomes"]) < 2:
            raise InputError(
                "`other_outcomes` needs two or more: one alone cannot tell the outcome's "
                "confounding from its own."
            )
        share = _shared_with_others(study, naive, sure, seed)
    return float(np.clip(share, 0, 1))


def _require_same_scale(study: Study, naive: OutcomeRegression) -> None:
    """Replicates differ by noise alone, which the causes cannot predict."""
    gaps = study.values["replicates"] - study.values["outcome"]
    for name, gap in zip(
        study.names["replicates"], naive.projection.residuals(gaps).T, strict=True
    ):
        scores = naive.regressors * gap[:, None]
        scores = cluster_sums(scores, study.clusters)
        explained = squared_norms(scores @ np.linalg.lstsq(scores, np.ones(len(scores)))[0])
        if explained > chdtri(scores.shape[1], 1e-4):
            raise InputError(
                f"{name!r} is no replicate of {study.names['outcome'][0]!r}: the causes predict "
                "their difference. Give it in the same units and direction, or as one of "
                "`other_outcomes`."
            )


def _shared_with_others(study: Study, naive: OutcomeRegression, sure: float, seed: int) -> float:
    rows = np.hstack(
        [naive.regression.residuals, naive.free_of_regressors(study.values["other_outcomes"])]
    )
    df = naive.regression.slopes.df[0]
    structure = LinearStructure(
        residual_sample(study, rows / np.sqrt(squared_norms(rows.T) / df), df), study.clusters, seed
    )
    choice = structure.chosen()
    if not choice.rank or choice.incomplete or structure.unidentified(choice.rank)[0]:
        return 1.0
    draws, error = structure.uncertain(choice.rank)
    length = np.sqrt(squared_norms(draws.loadings[:, 0]))
    scale_variance = length**2 / (2 * structure.sample.count) * (not structure.is_sampled)
    shared = (length + ndtri(sure) * np.sqrt(error[0] ** 2 + scale_variance)) ** 2
    return float(np.quantile(shared / (shared + draws.noise[:, 0]), sure))
