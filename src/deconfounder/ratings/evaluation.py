"""A recommender's scores on test ratings, beside the unadjusted model's."""

import numpy as np
import pandas as pd

from deconfounder.errors import InputError
from deconfounder.ratings.fit import Model, RecommenderFit
from deconfounder.ratings.metrics import Metric, item_loss, mean_loss, ndcg, recall
from deconfounder.ratings.reading import Pairs
from deconfounder.report.formatting import cell
from deconfounder.report.page import Chart, Page, Table
from deconfounder.wording import counted, percent

_RANKINGS = ["ndcg", "ndcg_at_k", "recall_at_k"]


def evaluation_page(
    fit: RecommenderFit, pairs: Pairs, notes: list[str], k: int, relevant: float, keep_seen: bool
) -> Page:
    users, items = pairs.among(fit.users, fit.items)
    if (seen := fit.was_rated(users, items)).all() and not keep_seen:
        raise InputError(
            f"The log already has a rating for each of the test's {counted(len(seen), 'pair')}. "
            "Test on ratings that the fit did not see, or set `keep_seen`."
        )
    if seen.any():
        fate = "kept, which flatters the scores" if keep_seen else "left out"
        notes = [*notes, f"{counted(seen.sum(), 'pair')} also rated in the log {fate}."]
    if not keep_seen:
        pairs, users, items = pairs.where(~seen), users[~seen], items[~seen]
    if unknown := np.count_nonzero((users < 0) | (items < 0)):
        notes = [*notes, f"In {counted(unknown, 'pair')}, the average stood in for an unknown ID."]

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
    frame.loc[_RANKINGS, "high"] = frame.loc[_RANKINGS, "high"].clip(upper=1)
    caption = (
        f"k is {k}, and ratings of {relevant:g} or more are relevant; "
        f"{counted(own['recall_at_k'].n_users, 'user')} gave one. Higher is better in the first "
        f"three rows, and lower in the rest. {percent(fit.level)} intervals are across users."
    )
    verdict = []
    if fit.baseline:
        naive = scores(fit.baseline)
        gaps = [own[name] - naive[name] for name in own]
        frame["naive"] = [metric.value for metric in naive.values()]
        frame["difference"] = [gap.value for gap in gaps]
        frame[["difference_low", "difference_high"]] = [gap.interval(fit.level) for gap in gaps]
        caption += " `naive` is the unadjusted model."
        verdict = [
            _comparison(frame, "ndcg", "NDCG"),
            _comparison(frame, "mse", "Mean squared error"),
        ]
    return Page(
        title=f"Predictions of {fit.rating} against test ratings",
        about=(
            f"{counted(len(users), 'rating')} by {counted(own['mse'].n_users, 'user')}.",
            *notes,
        ),
        verdict=tuple(verdict),
        assumptions=(
            "These scores describe what users would think of any item only if the test's items "
            "were shown at random. Ratings held out of a log favour what users choose, and can "
            "hide what adjustment gains; `item_mse` and `item_mae` remove only the pull of "
            "popularity.",
            "Users are independent. The intervals are for this fit and these items.",
        ),
        tables=(
            Table(name="metrics", title="Scores", frame=frame, caption=caption, in_summary=True),
        ),
        charts=(
            Chart(name="metrics", kind="metrics", title="Scores on the test ratings", frame=frame),
        ),
    )


def _comparison(frame: pd.DataFrame, name: str, words: str) -> str:
    row = frame.loc[name]
    if row["difference_low"] > 0 or row["difference_high"] < 0:
        finding = "better" if (row["difference"] > 0) == (name in _RANKINGS) else "worse"
    else:
        finding = "no clear difference"
    return (
        f"{words} is {cell(row['estimate'])}, against {cell(row['naive'])} unadjusted: {finding}."
    )
