"""Factor models. Each is frozen settings whose ``fit`` returns a frozen fit."""

from deconfounder.factors.gaussian import PPCA, FactorAnalysis
from deconfounder.factors.protocol import FactorFit, FactorModel, Latent

__all__ = ["PPCA", "FactorAnalysis", "FactorFit", "FactorModel", "Latent"]
