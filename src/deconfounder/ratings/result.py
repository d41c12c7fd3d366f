"""The result that answers for any user and item."""

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from deconfounder.data.arguments import number, whole_number
from deconfounder.data.files.filesets import files_among
from deconfounder.errors import InputError, UnknownIDWarning
from deconfounder.numerics.arrays import Bools, Floats
from deconfounder.ratings.evaluation import score_ratings
from deconfounder.ratings.fit import RecommenderFit, require_scale
from deconfounder.ratings.ids import identifiers, locate, require_shared
from deconfounder.ratings.page import evaluation_page, with_new_users
from deconfounder.ratings.reading import as_log, read_log, read_pairs
from deconfounder.report.progress import showing_progress
from deconfounder.report.result import NamedTable, Result
from deconfounder.wording import counted, listed

if TYPE_CHECKING:
    from deconfounder.report.charts import Drawings


def _frame(users: pd.Index, items: pd.Index, predictions: Floats, fallback: Bools) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate([users, items, predictions, fallback])))
    return frame.set_axis([users.name, items.name, "prediction", "fallback"], axis=1)


class _RatingsResult(Result):
    def _drawings(self) -> "Drawings":
        from deconfounder.ratings.plots import DRAWINGS

        return DRAWINGS


class Evaluation(_RatingsResult):
    """What a recommender's ``evaluate`` returns."""

    metrics = NamedTable("Each score on the test ratings, beside the unadjusted model's.")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Recommender(_RatingsResult):
    """A fitted recommender. An ID that is not in its log stands for the average user or item."""

    rank: int
    fit: RecommenderFit

    effects = NamedTable("Each item's mean rating in the log, and predicted over all users.")
    settings = NamedTable("The rank and penalties, and their held-out score.")
    by_exposure = NamedTable("The mean rating by how likely the pair was to be seen.")

    def predictions(self, pairs: Any) -> pd.DataFrame:
        """The rating that each row's user would give its item, and whether either was unknown."""
        given = read_pairs(pairs, self.fit.names[:2])
        users, items = given.among(self.fit.users, self.fit.items)
        frame = _frame(
            given.users[given.user_codes],
            given.items[given.item_codes],
            self.fit.model.scores.at(users, items),
            (users < 0) | (items < 0),
        )
        return frame.set_axis(pairs.index) if isinstance(pairs, pd.DataFrame) else frame

    def predict(self, pairs: Any) -> Floats:
        """Those ratings alone, in row order. Unknown IDs bring an ``UnknownIDWarning``."""
        frame = self.predictions(pairs)
        if (fallback := frame.iloc[:, 3].to_numpy()).any():
            user, item = (listed([frame.iloc[np.argmax(fallback), at]]) for at in (0, 1))
            warnings.warn(
                f"In {fallback.sum():,} of {counted(len(frame), 'pair')}, first user {user} with "
                f"item {item}, an ID is not in the log, so the average user or item stands in for "
                "it. `predictions` marks those rows.",
                UnknownIDWarning,
                stacklevel=2,
            )
        return frame.iloc[:, 2].to_numpy(copy=True)

    def recommend(self, user: Any = None, n: int = 10) -> pd.DataFrame:
        """The n best items that a user has not seen, best first.

        ``user`` is an ID, a list of IDs, or None for everyone.
        """
        fit, n = self.fit, whole_number("n", n, 1)
        if user is None:
            ids = fit.users[pd.factorize(fit.users, sort=True)[0].argsort()]
        else:
            many = pd.api.types.is_list_like(user) and not isinstance(user, tuple)
            column = pd.Series(list(user) if many else [user], dtype=object, name="user")
            if column.empty:
                raise InputError("`user` is empty. Give at least one ID, or None for everyone.")
            codes, ids = identifiers(column)
            ids = ids[pd.unique(codes)].rename(fit.users.name)
        positions = locate(fit.users, ids)
        with showing_progress("Ranking the items"):
            who, items, values = fit.best_items(positions, n)
        return _frame(ids[who], fit.items[items], values, positions[who] < 0)

    def evaluate(
        self, test: Any, *, k: int = 5, relevant: float | None = None, keep_seen: bool = False
    ) -> Evaluation:
        """Score the predictions on other ratings, beside the unadjusted model's.

        Parameters
        ----------
        test
            Ratings, in the same columns as the log's.
        k
            The cut-off of ``recall_at_k`` and ``ndcg_at_k``.
        relevant
            The least rating that counts for recall. By default, the middle of the log's range.
        keep_seen
            Also score the pairs that the log has ratings of.

        Returns
        -------
        Evaluation
            With each score and its interval in ``metrics``.
        """
        fit, middle = self.fit, sum(self.fit.rating_range) / 2
        least = middle if relevant is None else number("relevant", relevant, -1e30)
        k = whole_number("k", k, 1)
        with showing_progress("Scoring the predictions"):
            pairs, notes = read_log(test, None, fit.names, fit.repeats, fit.missing)
            fit.require_same_scale(pairs.ratings)
            require_shared(fit.users, pairs.users, "The test and the log share no user")
            require_shared(fit.items, pairs.items, "The test and the log share no item")
            found = score_ratings(fit, pairs, k, least, keep_seen)
        page = evaluation_page(fit, found, notes, k, least, keep_seen)
        return Evaluation(page=page)._protecting((*self._inputs, *files_among([test])))

    def fold_in(self, ratings: Any, exposures: Any = None) -> "Recommender":
        """A recommender that also knows these new users. Nothing else is refitted."""
        fit = self.fit
        pairs, notes = read_log(ratings, exposures, fit.names, fit.repeats, fit.missing)
        require_scale(pairs.ratings, fit.rating, fit.method, fit.family)
        fit.require_same_scale(pairs.ratings)
        if (known := locate(fit.users, pairs.users) >= 0).any():
            raise InputError(
                f"The log already has {counted(known.sum(), 'user')} of these "
                f"({listed(pairs.users[known])}). Give only new users, or fit again on all the "
                "ratings."
            )
        items = locate(fit.items, pairs.items)[pairs.item_codes]
        if (items < 0).all():
            raise InputError(
                f"None of the new users' items ({listed(pairs.items)}) is in the log, whose items "
                f"are such as {listed(fit.items[:3])}. Check the IDs."
            )
        if (items < 0).any():
            notes.append(f"{counted((items < 0).sum(), 'pair')} with an unknown item left out.")
        pairs = replace(pairs, items=fit.items, item_codes=items).where(items >= 0)
        used, codes = np.unique(pairs.user_codes, return_inverse=True)
        log = as_log(replace(pairs, users=pairs.users[used], user_codes=codes.astype(np.int32)))
        page = with_new_users(self.page, log, notes)
        inputs = (*self._inputs, *files_among([ratings, exposures]))
        return replace(self, page=page, fit=fit.with_users(log))._protecting(inputs)
