"""Factor models. Each is frozen settings whose ``fit`` returns a frozen fit."""

from deconfounder.factors.models.admixture import Admixture
from deconfounder.factors.models.deep import DeepExponentialFamily
from deconfounder.factors.models.gaussian import PPCA, FactorAnalysis
from deconfounder.factors.models.logistic import LogisticFactorAnalysis
from deconfounder.factors.models.mixture import GaussianMixture
from deconfounder.factors.models.poisson import PoissonFactorization
from deconfounder.factors.models.quadratic import QuadraticFactorModel
from deconfounder.factors.protocol import FactorFit, FactorModel, Latent
from deconfounder.factors.traits import ColumnKinds, Traits

__all__ = [
    "PPCA",
    "Admixture",
    "ColumnKinds",
    "DeepExponentialFamily",
    "FactorAnalysis",
    "FactorFit",
    "FactorModel",
    "GaussianMixture",
    "Latent",
    "LogisticFactorAnalysis",
    "PoissonFactorization",
    "QuadraticFactorModel",
    "Traits",
]
