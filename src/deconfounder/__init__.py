"""Causal estimates, honest intervals and worst-case bounds when confounders were not measured."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from deconfounder.errors import ConvergenceError, InputError

if TYPE_CHECKING:
    from deconfounder import factors, simulate
    from deconfounder.analyses.check import check, choose_rank
    from deconfounder.analyses.control_outcomes import control_outcomes
    from deconfounder.analyses.many_causes import many_causes
    from deconfounder.analyses.many_outcomes import many_outcomes
    from deconfounder.analyses.panel import panel
    from deconfounder.analyses.saved import load
    from deconfounder.analyses.sensitivity import sensitivity, sensitivity_from_estimates
    from deconfounder.results import Result
    from deconfounder.transformer import SubstituteConfounder

__all__ = [
    "ConvergenceError",
    "InputError",
    "Result",
    "SubstituteConfounder",
    "check",
    "choose_rank",
    "control_outcomes",
    "factors",
    "load",
    "many_causes",
    "many_outcomes",
    "panel",
    "sensitivity",
    "sensitivity_from_estimates",
    "simulate",
]

# Names are imported on first use, so that importing the package costs nothing.
_HOMES = {
    "Result": "results",
    "SubstituteConfounder": "transformer",
    "check": "analyses.check",
    "choose_rank": "analyses.check",
    "control_outcomes": "analyses.control_outcomes",
    "panel": "analyses.panel",
    "load": "analyses.saved",
    "many_causes": "analyses.many_causes",
    "many_outcomes": "analyses.many_outcomes",
    "sensitivity": "analyses.sensitivity",
    "sensitivity_from_estimates": "analyses.sensitivity",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
