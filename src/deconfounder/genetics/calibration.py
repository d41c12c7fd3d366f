"""Make tests from a linear fit hold where the residuals are unequal, skewed or binary."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri_exp

from deconfounder.genetics.p_values import saddlepoint_log_p, student_log_p
from deconfounder.genetics.regression import Adjusted, Tests
from deconfounder.numerics.arrays import Floats
from deconfounder.numerics.glm import fit_glm


def modelled_variance(basis: Floats, components: Floats, residual: Floats) -> Floats:
    """Each person's variance relative to the mean, from their covariates and ancestry.

    Only through those can it be related to a variant that has no effect. Each person's own
    squared residual would instead cap the statistic of a rare variant at the root of its carriers.
    """
    leading = components[:, :3] * np.sqrt(len(basis))
    first, second = np.triu_indices(leading.shape[1])
    curves = np.minimum(np.abs(products := leading[:, first] * leading[:, second]), 9)
    design = np.hstack([basis * np.sqrt(len(basis)), curves * np.sign(products)])
    fit = fit_glm(design, residual**2 / np.mean(residual**2), "log", ridge=10.0)
    return fit.curvature / fit.curvature.mean()


def calibrated(adjusted: Adjusted, tests: Tests, residual: Floats, relative: Floats) -> Tests:
    """``relative`` is each variant's residual variance, as a multiple of the mean."""
    se = tests.se * np.sqrt(relative)
    t = tests.estimate / se
    log_p, score = student_log_p(t, tests.df), t * np.sqrt((tests.df + 1) / (tests.df + t**2))
    skewed, tails = saddlepoint_log_p(residual, relative * adjusted.squares / adjusted.df, score)
    log_p[skewed] = tails
    # The interval agrees with the test.
    se[skewed] = np.abs(tests.estimate[skewed] / ndtri_exp(np.minimum(tails, -0.1) - np.log(2)))
    return replace(tests, se=se, log_p=log_p, corrected=int(skewed.sum()))
