"""A recommender's scores on test ratings, beside the unadjusted model's."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from deconfounder.errors import InputError
from deconfounder.ratings.fit import Model, RecommenderFit
from deconfounder.ratings.metrics import Metric, item_loss, mean_loss, ndcg, recall
from deconfounder.ratings.reading import Pairs
from deconfounder.wording import counted

RANKINGS = ["ndcg", "ndcg_at_k", "recall_at_k"]


@dataclass(frozen=True, kw_only=True, eq=False)
class HeldOutScores:
    metrics: pd.DataFrame
    n_ratings: int
    n_users: int
    n_relevant_users: int  # who gave a rating that counts for recall
    n_seen: int  # pairs that the log has ratings of too
    n_unknown: int  # pairs with an ID that the log lacks


def score_ratings(
    fit: RecommenderFit, pairs: Pairs, k: int, relevant: float, keep_seen: bool
) -> HeldOutScores:
    users, items = pairs.among(fit.users, fit.items)
    if (seen := fit.was_rated(users, items)).all() and not keep_seen:
        raise InputError(
            f"The log already has a rating for each of the test's {counted(len(seen), 'pair')}. "
            "Test on ratings that the fit did not see, or set `keep_seen`."
        )
    if not keep_seen:
        pairs, users, items = pairs.where(~seen), users[~seen], items[~seen]

    def scores(model: Model) -> dict[str, Metric]:
        predicted, who, truth = model.scores.at(users, items), pairs.user_codes, pairs.ratings
        errors = np.abs(predicted - truth)
        return {
            "ndcg": ndcg(who, truth, predicted),
            "ndcg_at_k": ndcg(who, truth, predicted, k),
            "recall_at_k": recall(who, truth >= relevant, predicted, k),
            "mse": mean_loss(who, errors**2),
            "mae": mean_loss(who, errors),
            "item_mse": item_loss(who, pairs.item_codes, errors**2),
            "item_mae": item_loss(who, pairs.item_codes, errors),
        }

    own = scores(fit.model)
    frame = pd.DataFrame(
        [[metric.value, *metric.interval(fit.level)] for metric in own.values()],
        pd.Index(list(own), name="metric"),
        ["estimate", "low", "high"],
    )
    frame["low"] = frame["low"].clip(lower=0)
    frame.loc[RANKINGS, "high"] = frame.loc[RANKINGS, "high"].clip(upper=1)
    if fit.baseline:
        naive = scores(fit.baseline)
        gaps = [own[name] - naive[name] for name in own]
        frame["naive"] = [metric.value for metric in naive.values()]
        frame["difference"] = [gap.value for gap in gaps]
        frame[["difference_low", "difference_high"]] = [gap.interval(fit.level) for gap in gaps]
    return HeldOutScores(
        metrics=frame,
        n_ratings=len(users),
        n_users=own["mse"].n_users,
        n_relevant_users=own["recall_at_k"].n_users,
        n_seen=int(seen.sum()),
        n_unknown=int(np.count_nonzero((users < 0) | (items < 0))),
    )
