"""Simulated data, with the true effects beside them."""

from deconfounder.simulate.causes import many_causes
from deconfounder.simulate.controls import control_outcomes, panel
from deconfounder.simulate.outcomes import many_outcomes
from deconfounder.simulate.simulation import Simulation

__all__ = ["Simulation", "control_outcomes", "many_causes", "many_outcomes", "panel"]
