"""Simulated data, with the true effects beside them."""

from deconfounder.simulate.causes import many_causes
from deconfounder.simulate.outcomes import many_outcomes
from deconfounder.simulate.simulation import Simulation

__all__ = ["Simulation", "many_causes", "many_outcomes"]
