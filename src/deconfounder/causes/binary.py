"""The estimate of appendix C.2, for a confounder with two values."""

import numpy as np
from scipy.special import chdtri

from deconfounder.causes.alternative import Alternative
from deconfounder.causes.mixture_regression import fit_mixture_regression
from deconfounder.data.study import Study
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import matrix_power
from deconfounder.report.page import Page


def binary_confounder_estimates(study: Study, seed: int) -> tuple[Alternative, Page]:
    if study.covariates.groupings:
        raise InputError(
            "The binary_confounder method cannot absorb covariates with over 50 levels."
        )
    causes = study.values["causes"]
    regressors, size = (
        np.hstack([causes, study.covariates.dense[:, study.projection.kept]]),
        causes.shape[1],
    )
    fit = fit_mixture_regression(
        regressors, study.values["outcome"][:, 0], study.projection.root_weights**2, study.clusters
    )
    # The test of one component against two is irregular, so its threshold is set high.
    if fit.evidence < chdtri(2 * regressors.shape[1] + 4, 1e-3):
        raise InputError(
            f"The residuals of {study.names['outcome'][0]!r} are not clearly a mixture of two "
            "normal distributions, so they do not identify a binary confounder. Use the default "
            "method."
        )
    se = np.sqrt(np.diag(fit.covariance))[:size]
    root = matrix_power(fit.covariance[:size, :size] / np.outer(se, se), 0.5) * se
    draws = (
        fit.slopes[:size]
        + np.random.default_rng([seed, 13]).standard_normal((1, 4000, size)) @ root
    )
    premise = (
        "one confounder with two values shifts the outcome, and its noise is otherwise normal. "
        "Skewed noise would pass for such a confounder"
    )
    check = (
        f"The outcome's residuals are a mixture of two normal distributions, {fit.shift:.1f} "
        "standard deviations apart."
    )
    return Alternative(estimate=fit.slopes[:size], draws=draws, premise=premise), Page(
        checks=(check,)
    )
