"""What a recommender keeps: its models, the IDs, and who has seen what."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.data.names import Name
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Bools, Floats, Ints
from deconfounder.numerics.blocks import map_blocks, spans
from deconfounder.numerics.cells import Cells
from deconfounder.ratings.adjusted import AdjustedModel
from deconfounder.ratings.ids import extended
from deconfounder.ratings.published import PublishedModel
from deconfounder.ratings.reading import Log
from deconfounder.wording import counted

Model = AdjustedModel | PublishedModel


def require_scale(ratings: Floats, name: Name, method: str, family: str) -> None:
    """The thesis's models take ratings as they stand, so some of them need a certain scale."""
    if family != "auto" and method == "ipw":
        wrong, need = (ratings < 0) | (ratings > 5), "thesis's propensities are for 0 to 5 stars"
    elif family in ("poisson", "weighted"):
        wrong, need = ratings < 0, f"{family} outcome model needs ratings of 0 or more"
    else:
        return
    if wrong.any():
        raise InputError(
            f"The {need}, but column {name!r} has {counted(wrong.sum(), 'value')} such as "
            f"{ratings[wrong][0]:g}. Rescale the ratings, or use the default `outcome_model`."
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class RecommenderFit:
    users: pd.Index  # named after their column
    items: pd.Index
    rating: Name
    exposures: Cells
    is_rated: Bools  # for each exposed pair
    method: str
    family: str  # the outcome model
    model: Model
    baseline: Model | None  # unadjusted; None if the model itself is
    rating_range: tuple[float, float]
    repeats: str
    level: float
    missing: Any = None  # the codes, which new ratings may hold too

    @property
    def names(self) -> tuple[Name, Name, Name]:
        return self.users.name, self.items.name, self.rating

    def require_same_scale(self, ratings: Floats) -> None:
        """A few new ratings cannot show a code among themselves, but the log's range can."""
        low, high = self.rating_range
        if (far := (ratings < 2 * low - high) | (ratings > 2 * high - low)).any():
            raise InputError(
                f"Column {self.rating!r} has {counted(far.sum(), 'value')} such as "
                f"{ratings[far][0]:g}, far outside the log's {low:g} to {high:g}. Use the log's "
                "scale, and list any codes in `missing` when fitting."
            )

    def was_rated(self, users: Ints, items: Ints) -> Bools:
        cells, width = self.exposures, np.int64(len(self.items))
        keys, wanted = cells.rows * width + cells.columns, users * width + items
        at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        return (keys[at] == wanted) & self.is_rated[at] & (users >= 0) & (items >= 0)

    def best_items(self, users: Ints, n: int) -> tuple[Ints, Ints, Floats]:
        """Positions in ``users``, their best unseen items in order, and the predictions."""
        scores, cells, n = self.model.scores, self.exposures, min(n, len(self.items))

        def of_block(span: slice) -> tuple[Ints, Ints, Floats]:
            raw = scores.raw_rows(users[span])
            for row, user in zip(raw, users[span].tolist(), strict=True):
                if user >= 0:
                    row[cells.columns[cells.starts[user] : cells.starts[user + 1]]] = -np.inf
            top = np.sort(np.argpartition(raw, -n, axis=1)[:, -n:], axis=1)
            order = np.argsort(-np.take_along_axis(raw, top, axis=1), axis=1, kind="stable")
            top = np.take_along_axis(top, order, axis=1)
            values = np.take_along_axis(raw, top, axis=1)
            unseen = values > -np.inf
            who = np.nonzero(unseen)[0] + span.start
            return who, top[unseen], scores.as_ratings(values[unseen])

        parts = map_blocks(of_block, spans(len(users), len(self.items)))
        who, items, values = map(np.concatenate, zip(*parts, strict=True))
        return who, items, values

    def with_users(self, log: Log) -> "RecommenderFit":
        """``log`` has this fit's items, and users that it lacks."""

        def folded(model: Model) -> Model:
            new = model.of_new_users(log.rated, log.ratings, log.exposures)
            return replace(model, scores=model.scores.with_users_of(new))

        users = extended(self.users, log.users)
        exposures = Cells(
            rows=np.append(self.exposures.rows, log.exposures.rows + len(self.users)),
            columns=np.append(self.exposures.columns, log.exposures.columns),
            shape=(len(users), len(self.items)),
        )
        return replace(
            self,
            users=users,
            exposures=exposures,
            is_rated=np.append(self.is_rated, log.is_rated),
            model=folded(self.model),
            baseline=self.baseline and folded(self.baseline),
        )
