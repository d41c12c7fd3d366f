"""A fitted analysis of many outcomes, which answers at any strength and for any nulls."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from deconfounder.confounding.estimates import arranged
from deconfounder.confounding.evidence import Evidence
from deconfounder.confounding.model import BiasModel
from deconfounder.confounding.scales import radius_to_r2
from deconfounder.confounding.strength import Scale, Strength
from deconfounder.confounding.tables import contrast_weights, positions
from deconfounder.data.arguments import number, one_of
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Bools, Floats, Ints, squared_norms
from deconfounder.outcomes.many.answer import Answer


@dataclass(frozen=True, kw_only=True, eq=False)
class OutcomesFit:
    index: pd.Index
    rank: int
    by_rank: dict[int, Evidence]
    naive_se: Floats
    whole_loading: Floats  # |L| if the whole residual is confounding
    spread: Floats  # each outcome's standard deviation
    scale: Scale

    strength: Strength
    level: float
    nulls: Ints = field(default_factory=lambda: np.zeros(0, dtype=int))
    whole_residual: Ints = field(default_factory=lambda: np.zeros(0, dtype=int))
    # Contrasts need all of the correlation, and not only the factors' part. These are roots of
    # that of the residuals, if they have no gaps, and of the errors, if it may be another.
    residual_root: Floats | None = None
    score_root: Floats | None = None
    method: str = "auto"
    models: dict[int, BiasModel] | None = None  # what the default method needs
    unidentified: Bools | None = None
    asked: pd.Index | None = None  # all the outcomes, if some were set aside
    # The outcomes that are made of others, and (derived, outcomes) the weights that make them.
    derived: Ints = field(default_factory=lambda: np.zeros(0, dtype=int))
    parts: Floats | None = None

    @property
    def _implied_nulls(self) -> Ints:
        """The outcomes that are made of nulls alone."""
        if self.parts is None:
            return self.derived
        # A whole can also have an effect of its own, which its regression shows exactly.
        naive = self.by_rank[self.rank].naive
        is_plain = (
            np.abs(naive[self.derived] - self.parts @ naive) < self.naive_se[self.derived] / 2
        )
        return self.derived[~np.delete(self.parts, self.nulls, axis=1).any(axis=1) & is_plain]

    @property
    def _own_confounders(self) -> Ints:
        """The outcomes whose whole residual may be confounding, and any that are made from them."""
        if self.parts is None:
            return self.whole_residual
        wholes = self.derived[self.parts[:, self.whole_residual].any(axis=1)]
        return np.union1d(self.whole_residual, wholes)

    def evidence(self, rank: int) -> Evidence:
        evidence = self.by_rank[rank]
        whole_residual = evidence.whole_residual.copy()
        whole_residual[self._own_confounders] = True
        return replace(evidence, whole_residual=whole_residual)

    def answer(self, rank: int) -> Answer:
        unidentified = np.isin(np.arange(len(self.index)), self._own_confounders)
        if self.unidentified is not None and rank == self.rank:
            unidentified |= self.unidentified
        model = self.models[rank] if self.models and self.method == "auto" else None
        # A whole that is made of nulls is one too, and adds no evidence to theirs.
        implied = self._implied_nulls
        nulls = np.setdiff1d(self.nulls, implied)
        answer = Answer.of(
            self.evidence(rank), model, unidentified, nulls, self.strength, self.level
        )
        return replace(answer, regions=replace(answer.regions, nulls=np.union1d(nulls, implied)))

    def _positions(self, given: Any) -> Ints:
        """Outcomes that were set aside say nothing, whatever is assumed of them."""
        asked = self.index if self.asked is None else self.asked
        places = self.index.get_indexer(asked[positions(given, list(asked), "outcome")])
        return places[places >= 0]

    def assuming(
        self,
        *,
        r2: float | None = None,
        odds: float | None = None,
        benchmark: Any = None,
        multiple: float | None = None,
        null_outcomes: Any = None,
        whole_residual: Any = None,
        level: float | None = None,
        method: str | None = None,
    ) -> Self:
        def outcomes(given: Any, current: Ints) -> Ints:
            return current if given is None else self._positions(given)

        one_of("method", method := method or self.method, ["auto", "published"])
        if method == "auto" and self.models is None:
            raise InputError("This result has only the published method. Run the analysis again.")
        return replace(
            self,
            method=method,
            strength=self.scale.resolve(r2, odds, benchmark, multiple, self.strength),
            nulls=outcomes(null_outcomes, self.nulls),
            whole_residual=outcomes(whole_residual, self.whole_residual),
            level=self.level if level is None else number("level", level, 0, 1, "()"),
        )

    def _with_contrasts(self, weights: Floats) -> Evidence:
        evidence = self.evidence(self.rank)
        # One confounder may be behind several remainders, so they add up in full.
        remainder = (evidence.remainder * evidence.whole_residual) @ np.abs(weights).T
        if self.residual_root is not None:
            # They cannot exceed what the factors leave of the contrast's own residual.
            whole = squared_norms((weights * self.whole_loading) @ self.residual_root.T)
            left = np.maximum(whole - squared_norms(weights @ evidence.loadings).mean(axis=0), 0)
            added = (remainder**2).mean(axis=0)
            over = (added > left) & (
                np.count_nonzero(weights * evidence.whole_residual, axis=1) > 1
            )
            remainder[:, over] *= np.sqrt(left[over] / added[over])
        root = self.residual_root if self.score_root is None else self.score_root
        return evidence.with_contrasts(weights, whole_root=root, remainder=remainder)

    def contrast(self, weights: Any) -> pd.DataFrame:
        matrix, names = contrast_weights(weights, list(self.index), "outcome")
        rows = len(self.index) + np.arange(len(matrix))
        naive = self._with_contrasts(matrix)
        # A null outcome's effect is zero, so it adds nothing to a contrast.
        answer = self.answer(self.rank)
        matrix[:, answer.regions.nulls] = 0
        regions = replace(answer.regions, evidence=self._with_contrasts(matrix))
        unidentified = np.append(answer.unidentified, matrix[:, answer.unidentified].any(axis=1))
        answer = replace(answer, regions=regions, unidentified=unidentified)
        model = answer.model
        if model:
            # A whole has the errors of its parts.
            own = matrix if self.parts is None else matrix + matrix[:, self.derived] @ self.parts
            own = own * ~np.isin(np.arange(len(self.index)), self.derived)
            model = replace(
                model.combined(own), naive=matrix @ model.naive, df=regions.evidence.df[rows]
            )
        frame = answer.effects(rows, model)
        shares = radius_to_r2(regions.robustness(rows))
        frame = arranged(frame, naive.naive[rows], naive.se[rows])
        return frame.assign(rv_factor=shares[0], rv_factor_interval=shares[1]).set_axis(names)
