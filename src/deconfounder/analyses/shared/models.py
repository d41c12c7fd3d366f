"""The `model` and `rank` arguments."""

from typing import Any

from deconfounder import factors
from deconfounder.data.arguments import one_of
from deconfounder.errors import InputError
from deconfounder.factors.gaussian import LinearModel


def resolve_model(model: Any, rank: Any) -> tuple[Any, Any]:
    """The family (None for auto) or model, and the rank."""
    if isinstance(model, str):
        one_of("model", model, ["auto", *factors.BY_NAME])
        return factors.BY_NAME.get(model), rank
    if isinstance(model, type):
        return model, rank
    if not isinstance(model, factors.FactorModel):
        raise InputError(
            f"`model` must be a name or an unfitted factor model, not a {type(model).__name__}."
        )
    if rank not in ("auto", model.rank):
        raise InputError(f"`rank` is {rank}, but the model has rank {model.rank}. Give it once.")
    return (type(model) if isinstance(model, LinearModel) else model), model.rank


def is_linear(model: Any) -> bool:
    return model is None or (isinstance(model, type) and issubclass(model, LinearModel))
