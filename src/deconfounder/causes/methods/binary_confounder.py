"""A binary confounder, seen as a mixture in the outcome (thesis appendix C.2).

``y = design @ slopes + shift * z + normal noise``, with z logistic in the same design.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, expit, log_expit

from deconfounder.causes.methods.alternative import Alternative, Problem
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats, Ints, cluster_sums, matrix_power


@dataclass(frozen=True, kw_only=True, eq=False)
class MixtureRegression:
    slopes: Floats
    covariance: Floats
    shift: float  # in standard deviations of the noise
    evidence: float  # twice the log likelihood gained over one normal distribution


def fit_mixture_regression(
    regressors: Floats, y: Floats, weights: Floats, clusters: Ints | None
) -> MixtureRegression:
    from scipy.optimize import minimize

    spread, unit = regressors.std(axis=0), y.std()
    design, y = (
        np.column_stack([np.ones(len(y)), (regressors - regressors.mean(axis=0)) / spread]),
        y / unit,
    )
    width, root = design.shape[1], np.sqrt(weights)

    def by_row(parameters: Floats) -> tuple[Floats, Floats]:
        """Each row's log likelihood and its gradient."""
        logit, shift, sd = design @ parameters[width:-2], parameters[-2], np.exp(parameters[-1])
        off = (y - design @ parameters[:width]) / sd
        on = off - shift / sd
        parts = log_expit(-logit) - off**2 / 2, log_expit(logit) - on**2 / 2
        share = expit(parts[1] - parts[0])
        gradient = [
            design * (((1 - share) * off + share * on) / sd)[:, None],
            design * (share - expit(logit))[:, None],
            share * on / sd,
            (1 - share) * off**2 + share * on**2 - 1,
        ]
        return weights * (np.logaddexp(*parts) - np.log(sd)), weights[:, None] * np.column_stack(
            gradient
        )

    ridge = np.repeat([0, 0.01, 0], [width, width, 2])

    def loss(parameters: Floats) -> tuple[float, Floats]:
        values, gradients = by_row(parameters)
        return ridge @ parameters**2 / 2 - values.sum(), ridge * parameters - gradients.sum(axis=0)

    plain = np.linalg.lstsq(design * root[:, None], y * root)[0]
    residuals = y - design @ plain
    sd = np.sqrt(np.average(residuals**2, weights=weights))
    starts = []
    # Which side of the residuals holds the smaller group is not known.
    for cut in np.quantile(residuals, [0.15, 0.5, 0.85]):
        upper = residuals > cut
        joint = np.linalg.lstsq(np.column_stack([design, upper]), y)[0]
        gate = np.eye(width)[0] * np.log(upper.mean() / (1 - upper.mean()))
        starts.append(np.concatenate([joint[:-1], gate, [joint[-1], np.log(sd / 2)]]))
    bounds = [(None, None)] * (2 * width + 1) + [(np.log(sd) - 8, np.log(sd) + 1)]
    best = min(
        (
            minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-12)
            for start in starts
        ),
        key=lambda fit: fit.fun,
    )
    steps = 1e-5 * np.eye(len(best.x))
    bread = np.linalg.pinv(
        np.array([loss(best.x + h)[1] - loss(best.x - h)[1] for h in steps]) / 2e-5
    )
    scores = by_row(best.x)[1]
    influence = cluster_sums(scores, clusters) @ bread[:, 1:width] * unit / spread
    return MixtureRegression(
        slopes=best.x[1:width] * unit / spread,
        covariance=influence.T @ influence,
        shift=float(abs(best.x[-2]) / np.exp(best.x[-1])),
        evidence=float(2 * (weights.sum() * (np.log(sd) + 0.5) - best.fun)),
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class BinaryEstimates:
    alternative: Alternative
    shift: float  # between the two groups, in sds of the noise


class BinaryConfounder:
    def estimate(self, problem: Problem) -> BinaryEstimates:
        study = problem.study
        if study.covariates.groupings:
            raise InputError(
                "The binary_confounder method cannot absorb covariates with over 50 levels."
            )
        causes, y = study.values["causes"], study.values["outcome"][:, 0]
        regressors = np.hstack([causes, study.covariates.dense[:, study.projection.kept]])
        fit = fit_mixture_regression(
            regressors, y, study.projection.root_weights**2, study.clusters
        )
        # The test of one component against two is irregular, so its threshold is set high.
        if fit.evidence < chdtri(2 * regressors.shape[1] + 4, 1e-3):
            raise InputError(
                f"The residuals of {study.names['outcome'][0]!r} are not clearly a mixture of two "
                "normal distributions, so they do not identify a binary confounder. Use the "
                "default method."
            )
        size = causes.shape[1]
        slopes, se = fit.slopes[:size], np.sqrt(np.diag(fit.covariance))[:size]
        root = matrix_power(fit.covariance[:size, :size] / np.outer(se, se), 0.5) * se
        normal = np.random.default_rng([problem.seed, 13]).standard_normal((1, 4000, size))
        alternative = Alternative(estimate=slopes, draws=slopes + normal @ root)
        return BinaryEstimates(alternative=alternative, shift=fit.shift)
