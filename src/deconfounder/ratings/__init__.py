"""The deconfounded recommender (Wang's thesis, chapter 7)."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from deconfounder.data import parameters as p

if TYPE_CHECKING:
    from deconfounder.ratings.result import Recommender

Method = Literal["auto", "naive", "ipw", "published"]
OutcomeModel = Literal["auto", "probabilistic", "poisson", "weighted"]
Repeats = Literal["error", "last", "mean"]


@p.with_shared_parameters
def recommender(
    ratings: p.Data,
    *,
    user: p.Column = "user",
    item: p.Column = "item",
    rating: p.Column = "rating",
    exposures: Annotated[Any, Path | None] = None,
    method: Method = "auto",
    outcome_model: OutcomeModel = "auto",
    rank: p.Rank = "auto",
    penalty: float | Literal["auto"] = "auto",
    repeats: Repeats = "error",
    missing: p.Missing = None,
    level: float = 0.95,
    seed: int = 0,
) -> "Recommender":
    """Predict what each user would think of each item if shown it, from a log of ratings.

    Parameters
    ----------
    ratings
        A table with a row for each rating, or a MovieLens file or zip as distributed.
    user
        The column of the users' IDs.
    item
        The column of the items' IDs.
    rating
        The column of the ratings: numbers on any scale.
    exposures
        A table of users and the items that they saw, whether or not they rated them.
    method
        auto adjusts for who was exposed to what. naive is the same model without the exposure
        terms, and ipw is that with inverse propensity weights. published is algorithm 7.1.
    outcome_model
        One of the thesis's three factorisations, in place of the default model of ratings.
    rank
        The number of factors of the ratings, or auto to choose it on held-out ratings.
    penalty
        On those factors, or auto to choose all penalties on held-out ratings.
    repeats
        What to do when a user rated an item twice: stop, keep the last row, or average.
    level
        The coverage of intervals.
    """
    from deconfounder.data.arguments import level_and_seed, number, one_of
    from deconfounder.ratings.reading import read_log
    from deconfounder.ratings.training import fit_recommender
    from deconfounder.report.progress import showing_progress

    level, seed = level_and_seed(level, seed)
    one_of("method", method, get_args(Method))
    one_of("outcome_model", outcome_model, get_args(OutcomeModel))
    one_of("repeats", repeats, get_args(Repeats))
    given = None if penalty == "auto" else number("penalty", penalty, 1e-4, 1e9)
    if method == "published" and outcome_model == "auto":
        outcome_model = "probabilistic"
    with showing_progress("Reading the log"):
        pairs, notes = read_log(ratings, exposures, (user, item, rating), repeats, missing)
        return fit_recommender(
            pairs, notes, rating, method, outcome_model, rank, given, repeats, missing, level, seed
        )
