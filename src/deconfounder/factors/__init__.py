"""Factor models. Each is frozen settings whose ``fit`` returns a frozen fit."""

from typing import Any

from deconfounder.factors.admixture import Admixture
from deconfounder.factors.deep import DeepExponentialFamily
from deconfounder.factors.gaussian import PPCA, FactorAnalysis
from deconfounder.factors.logistic import LogisticFactorAnalysis
from deconfounder.factors.mixture import GaussianMixture
from deconfounder.factors.poisson import PoissonFactorization
from deconfounder.factors.protocol import FactorFit, FactorModel, Latent
from deconfounder.factors.quadratic import QuadraticFactorModel

# The names that an analysis's `model` takes.
BY_NAME: dict[str, Any] = {
    "factor_analysis": FactorAnalysis,
    "ppca": PPCA,
    "logistic": LogisticFactorAnalysis,
    "mixture": GaussianMixture,
    "quadratic": QuadraticFactorModel,
    "poisson": PoissonFactorization,
    "admixture": Admixture,
    "deep": DeepExponentialFamily,
}

__all__ = [
    "PPCA",
    "Admixture",
    "DeepExponentialFamily",
    "FactorAnalysis",
    "FactorFit",
    "FactorModel",
    "GaussianMixture",
    "Latent",
    "LogisticFactorAnalysis",
    "PoissonFactorization",
    "QuadraticFactorModel",
]
