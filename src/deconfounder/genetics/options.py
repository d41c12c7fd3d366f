"""The checked settings that ``gwas`` and ``ancestry`` share."""

from dataclasses import dataclass
from typing import Any, Self

from deconfounder.data.arguments import number, rank_or_auto, whole_number
from deconfounder.factors.catalogue import resolve_model

MOST_RANK = 200


@dataclass(frozen=True, kw_only=True)
class GeneticsOptions:
    model: Any  # None for principal components
    is_model_automatic: bool
    rank: Any
    min_frequency: float
    max_missing: float
    seed: int

    @classmethod
    def checked(cls, model: Any, rank: Any, frequency: Any, missing: Any, seed: Any) -> Self:
        name = model if isinstance(model, str) else None
        if name in ("auto", "pca"):
            model = None
        else:
            model, rank = resolve_model(model, rank)
        rank_or_auto(rank, MOST_RANK, "genome-wide studies")
        return cls(
            model=model,
            is_model_automatic=name == "auto",
            rank=rank,
            min_frequency=number("min_frequency", frequency, 0, 0.5),
            max_missing=number("max_missing", missing, 0, 1, "[]"),
            seed=whole_number("seed", seed),
        )
