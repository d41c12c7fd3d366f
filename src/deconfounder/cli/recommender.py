"""``deconfounder recommender``: fit a model, and then question the saved file."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import App

from deconfounder.cli.commands import SCREEN_ONLY, Outputs, as_command, stopping_at_once
from deconfounder.errors import InputError
from deconfounder.ratings import recommender

if TYPE_CHECKING:
    import pandas as pd

    from deconfounder.ratings.result import Recommender


def _open(model: Path, new_users: Path | None) -> "Recommender":
    from deconfounder.ratings.result import Recommender
    from deconfounder.report.result import load

    result = load(model)
    if not isinstance(result, Recommender):
        raise InputError(f"'{model}' is not a recommender. Make one with `recommender fit --save`.")
    if new_users is None:
        return result
    extended = result.fold_in(new_users)
    print(*extended.page.about[len(result.page.about) :], file=sys.stderr)
    return extended


def _deliver(frame: "pd.DataFrame", out: Path | None) -> None:
    from deconfounder.report.formatting import as_text
    from deconfounder.report.page import Page, Table
    from deconfounder.report.result import Result
    from deconfounder.wording import counted

    if unknown := frame.iloc[:, -1].sum():
        print(
            f"The average stood in for an unknown ID in {counted(unknown, 'row')}.", file=sys.stderr
        )
    frame = frame.set_index(list(frame.columns[:2]))
    if out:
        Result(page=Page(tables=(Table(name="predictions", title="", frame=frame),))).export(out)
    else:
        header, rows, _ = as_text(frame)
        print("\n".join(map("\t".join, [header, *rows])))


def recommend(
    model: Path,
    /,
    *,
    user: list[str] | None = None,
    n: int = 10,
    new_users: Path | None = None,
    out: Path | None = None,
) -> None:
    """The best items that each user has not seen.

    Parameters
    ----------
    model
        A recommender saved by fit --save.
    user
        The users' IDs. By default, everyone.
    n
        How many items for each.
    new_users
        Ratings by users who are not in the log, to fold in first.
    out
        Write the table, as CSV, TSV, Parquet or JSON by extension.
    """
    Outputs(out=out).check([model, new_users])
    with stopping_at_once():
        frame = _open(model, new_users).recommend(user, n)
    _deliver(frame, out)


def predict(
    model: Path, pairs: Path, /, *, new_users: Path | None = None, out: Path | None = None
) -> None:
    """The rating that each row's user would give its item.

    Parameters
    ----------
    model
        A recommender saved by fit --save.
    pairs
        A table with the log's user and item columns.
    new_users
        Ratings by users who are not in the log, to fold in first.
    out
        Write the table, as CSV, TSV, Parquet or JSON by extension.
    """
    Outputs(out=out).check([model, pairs, new_users])
    with stopping_at_once():
        frame = _open(model, new_users).predictions(pairs)
    _deliver(frame, out)


def evaluate(
    model: Path,
    test: Path,
    /,
    *,
    k: int = 5,
    relevant: float | None = None,
    keep_seen: bool = False,
    new_users: Path | None = None,
    outputs: Outputs = SCREEN_ONLY,
) -> None:
    """Score the predictions on other ratings, beside the unadjusted model's.

    Parameters
    ----------
    model
        A recommender saved by fit --save.
    test
        Ratings, in the same columns as the log's.
    k
        The cut-off of recall_at_k and ndcg_at_k.
    relevant
        The least rating that counts for recall. By default, the middle of the log's range.
    keep_seen
        Also score the pairs that the log has ratings of.
    new_users
        Ratings by users who are not in the log, to fold in first.
    """
    outputs.check([model, test, new_users])
    with stopping_at_once():
        result = _open(model, new_users).evaluate(test, k=k, relevant=relevant, keep_seen=keep_seen)
    outputs.deliver(result)


def recommender_app() -> App:
    app = App(
        name="recommender", help="Predict what each user would think of each item if shown it."
    )
    app.command(as_command(recommender), name="fit", sort_key=0)
    app.command(recommend, sort_key=1)
    app.command(predict, sort_key=2)
    app.command(evaluate, sort_key=3)
    return app
