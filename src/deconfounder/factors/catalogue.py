"""The families in ``models``, and the `model` and `rank` arguments that choose among them."""

import pkgutil
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import import_module
from typing import Any

from deconfounder.data.arguments import one_of
from deconfounder.errors import InputError
from deconfounder.factors import models
from deconfounder.factors.linear.fit import Noise
from deconfounder.factors.protocol import FactorModel
from deconfounder.factors.traits import traits_of


@cache
def families() -> dict[str, type]:
    """Each class in ``models`` that declares a name, from the most general to the least."""
    files = pkgutil.iter_modules(models.__path__, f"{models.__name__}.")
    found = [
        each
        for file in files
        for each in vars(import_module(file.name)).values()
        if isinstance(each, type) and "traits" in vars(each) and traits_of(each).name
    ]

    def specialisation(family: type) -> tuple[bool, ...]:
        own = traits_of(family)
        return (
            not own.linear_noise,
            not own.generalised_linear,
            not own.any_columns,
            own.sums_to_one,
        )

    return {traits_of(each).name: each for each in sorted(found, key=specialisation)}


def build(family: Any, rank: int, seed: int) -> FactorModel:
    """A model of a family, with the analysis's seed if it takes one."""
    is_seeded = is_dataclass(family) and "seed" in {field.name for field in fields(family)}
    return family(rank=rank, **({"seed": seed} if is_seeded else {}))


def resolve_model(model: Any, rank: Any) -> tuple[Any, Any]:
    """The family (None for auto) or model, and the rank."""
    if isinstance(model, str):
        one_of("model", model, ["auto", *families()])
        return families().get(model), rank
    if isinstance(model, type):
        return model, rank
    if not isinstance(model, FactorModel):
        raise InputError(
            f"`model` must be a name or an unfitted factor model, not a {type(model).__name__}."
        )
    if rank not in ("auto", model.rank):
        raise InputError(f"`rank` is {rank}, but the model has rank {model.rank}. Give it once.")
    return (type(model) if is_linear(model) else model), model.rank


def is_linear(model: Any) -> bool:
    """Auto starts from the linear normal model."""
    return model is None or traits_of(model).linear_noise is not None


def noise_of(model: Any) -> Noise:
    """Analyses pool the noise variances, unless the model makes them equal."""
    return "equal" if traits_of(model).linear_noise == "equal" else "pooled"
