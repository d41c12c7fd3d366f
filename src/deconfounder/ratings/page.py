"""The tables, charts and sentences of a fitted recommender."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.ratings.fit import Model, RecommenderFit
from deconfounder.ratings.reading import Log
from deconfounder.ratings.scores import FLOOR, Product, Scores
from deconfounder.report.formatting import cell
from deconfounder.report.page import Chart, Page, Table
from deconfounder.wording import counted, percent

# Summaries of a large log are taken from evenly spaced ratings, or users, up to about this many.
_MOST_RATINGS = 200_000
_MOST_PAIRS = 1_000_000

_EXPOSURE_ASSUMPTION = (
    "Given what a user's other exposures reveal, whether they saw an item says nothing more about "
    "how they would rate it. Choosing an item for a reason peculiar to it, or rating only what one "
    "liked, biases the predictions, and the log cannot show this. Test on items shown at random."
)
_EXTRAPOLATION = "What holds among the rated pairs extends to the kinds that are seldom seen."
_STARS_ASSUMPTION = (
    "The chance that a rating is in the log depends on that rating alone, and falls fourfold for "
    "each star below four. The thesis fixes these propensities; they are not estimated."
)
_NAIVE_ASSUMPTION = (
    "Nothing is adjusted: whether a user saw an item is taken to say nothing about how they would "
    "rate it."
)


def describe(log: Log, notes: list[str], fit: RecommenderFit, exposure: Product) -> Page:
    n_users, n_items = log.rated.shape
    some = np.arange(0, n_users, max(1, min(n_users * n_items // _MOST_PAIRS, n_users // 30)))
    effects = _item_means(log, fit.model.scores, some)
    assumption = _EXPOSURE_ASSUMPTION
    if fit.method == "naive":
        assumption = _NAIVE_ASSUMPTION
    elif fit.method == "ipw" and fit.family != "auto":
        assumption = _STARS_ASSUMPTION
    verdict = [
        f"The log's mean rating is {cell(float(log.ratings.mean()))}. If every user were shown "
        f"every item, this model puts it at {cell(float(effects['estimate'].mean()))}, under the "
        "assumptions below."
    ]
    if fit.family != "auto":
        verdict.append(
            "The thesis's models are tuned to rank items, and their ratings can be far too low."
        )
    rated = effects[effects["ratings"] > 0]
    page = Page(
        title=f"Recommender for {fit.rating}",
        about=(
            f"{counted(len(log.ratings), 'rating')} of {counted(n_items, 'item')} by "
            f"{counted(n_users, 'user')}, {percent(len(log.ratings) / n_users / n_items)} of "
            "all pairs.",
            *notes,
            f"{_name(fit)}, of rank {fit.model.settings.rank}.",
        ),
        verdict=tuple(verdict),
        assumptions=(assumption, _EXTRAPOLATION),
        checks=_validation(fit, log),
        tables=(
            Table(
                name="effects",
                title="Each item's mean rating",
                frame=effects,
                caption="`naive` is the mean in the log, and `estimate` the predicted mean if "
                "every user were shown the item. The most rated come first.",
            ),
            Table(name="settings", title="Settings", frame=_settings(fit)),
        ),
    )
    items = Chart(
        name="items",
        kind="item_means",
        title="Each item's mean rating, in the log and if shown to all",
        frame=rated.iloc[:: len(rated) // 1500 + 1],
        caption="Larger points have more ratings. At most 1,500 items are drawn.",
    )
    return page.joined(_relation(log, fit, exposure, some), Page(charts=(items,)))


def _name(fit: RecommenderFit) -> str:
    base = (
        "Factorisation with intercepts"
        if fit.family == "auto"
        else f"{fit.family.title()} factorisation"
    )
    if fit.method in ("naive", "ipw"):
        how = "unadjusted" if fit.method == "naive" else "with inverse propensity weights"
        return f"{base}, {how}"
    return f"{base}, " + (
        "adjusted for exposure" if fit.family == "auto" else "deconfounded by algorithm 7.1"
    )


def _settings(fit: RecommenderFit) -> pd.DataFrame:
    def used(model: Model) -> dict[str, float | None]:
        names = ["rank", *["penalty"] * (fit.family != "poisson")]
        if fit.family != "auto":
            names += ["exposure_rank"] * bool(model.exposure)
        else:
            names += ["intercept_penalty"]
            names += ["user_slope_penalty", "item_slope_penalty"] * bool(model.scores.exposure)
        score = "validation_mse" if fit.family == "auto" else "validation_ndcg"
        return {name: getattr(model.settings, name) for name in names} | {score: model.validation}

    models = {fit.method: fit.model, **({"naive": fit.baseline} if fit.baseline else {})}
    columns = {name: used(model) for name, model in models.items()}
    return pd.DataFrame(columns, list(columns[fit.method]), dtype=float).rename_axis("setting")


def _validation(fit: RecommenderFit, log: Log) -> tuple[str, ...]:
    if (score := fit.model.validation) is None:
        return ("No setting was left to choose, so no ratings were held out.",)
    if fit.family == "auto" and fit.method == "ipw":
        return (f"On held-out ratings, the weighted mean squared error is {cell(score)}.",)
    naive = fit.baseline.validation if fit.baseline else None
    rivals = "" if naive is None else f"{cell(naive)} unadjusted"
    if fit.family == "auto":
        rivals += f"{' and ' * bool(rivals)}{cell(float(log.ratings.var()))} for the mean alone"
    measure = "mean squared error" if fit.family == "auto" else "NDCG"
    return (
        f"On ratings held out of the log, {measure} is "
        f"{cell(score)}{', against ' * bool(rivals)}{rivals}. They chose the settings, and users "
        "chose them, so this is no measure of accuracy on unseen items.",
    )


def _item_means(log: Log, scores: Scores, some: Ints) -> pd.DataFrame:
    cells, ratings = log.rated, log.ratings
    counts = cells.transposed.counts
    with np.errstate(invalid="ignore", divide="ignore"):
        means = cells.column_sums(ratings) / counts
        errors = np.sqrt(
            cells.column_sums((ratings - means[cells.columns]) ** 2) / (counts - 1) / counts
        )
    raw = scores.raw_rows(some)
    # The factors' mean over all users is known, which removes most of the sample's error.
    raw += scores.factors.rows(np.array([-1])) - scores.factors.rows(some).mean(axis=0)
    frame = pd.DataFrame(
        {
            "ratings": counts,
            "naive": means,
            "naive_se": errors,
            "estimate": scores.as_ratings(raw).mean(axis=0),
        },
        log.items,
    )
    return frame.sort_values("ratings", ascending=False, kind="stable")


def _correlation(x: Floats, y: Floats, users: Ints, items: Ints, level: float) -> Floats:
    """With an interval that allows for ratings that share a user or an item."""
    x, y = ((values - values.mean()) / values.std() for values in (x, y))
    value = np.mean(x * y)
    influence = (x * y - value * (x**2 + y**2) / 2) / len(x)
    by_user, by_item = ((np.bincount(codes, influence) ** 2).sum() for codes in (users, items))
    variance = max(by_user + by_item - (influence**2).sum(), by_user, by_item)
    return np.clip(value + np.array([0, -1, 1]) * ndtri((1 + level) / 2) * np.sqrt(variance), -1, 1)


def _relation(log: Log, fit: RecommenderFit, exposure: Product, some: Ints) -> Page:
    every = len(log.ratings) // _MOST_RATINGS + 1
    users, items, ratings = (a[::every] for a in (log.rated.rows, log.rated.columns, log.ratings))
    expected = exposure.at(users, items).astype(float)
    logged = np.log(expected + FLOOR)
    if (
        len(ratings) < 30
        or len(log.exposed) == np.prod(log.exposed.shape)
        or not (np.ptp(logged) > 1e-3 and ratings.std())
    ):
        return Page(verdict=("This log is too small or too even to relate exposure to rating.",))

    edges = np.unique(np.quantile(expected, np.linspace(0, 1, 6)[1:-1], method="lower"))
    edges = edges[edges < expected.max()]
    groups = pd.DataFrame({"exposure": expected, "mean_rating": ratings}).groupby(
        np.searchsorted(edges, expected)
    )
    everywhere = np.bincount(
        np.searchsorted(edges, exposure.rows(some).ravel()), minlength=len(edges) + 1
    )
    frame = groups.mean().assign(
        share_of_ratings=groups.size() / len(ratings), share_of_pairs=everywhere / everywhere.sum()
    )
    frame.index = pd.RangeIndex(1, len(frame) + 1, name="group")
    value, low, high = _correlation(logged, ratings, users, items, fit.level)
    if low <= 0 <= high:
        finding = "Exposure and rating are not clearly related"
    else:
        degree = "weakly" if abs(value) < 0.1 else "moderately" if abs(value) < 0.3 else "strongly"
        finding = f"Exposure and rating are {degree} related"
    source = (
        "the exposure model"
        if fit.family == "auto" and fit.baseline
        else "activity and popularity alone"
    )
    caption = (
        f"Ratings grouped by how likely the pair was to be seen, according to {source}; an "
        "`exposure` of 1 is the average pair's."
    )
    return Page(
        verdict=(
            f"{finding} in this log: ratings have a correlation of {value:.2f} with log expected "
            f"exposure ({percent(fit.level)} interval {low:.2f} to {high:.2f}).",
        ),
        tables=(
            Table(
                name="by_exposure",
                title="Ratings by exposure",
                frame=frame,
                caption=caption,
                in_summary=True,
            ),
        ),
        charts=(
            Chart(
                name="exposure",
                kind="exposure",
                title="Ratings by how likely the pair was to be seen",
                frame=frame,
                labels={"y": str(fit.rating)},
                caption="Selection misleads when the mean rating slopes and the two shares differ.",
            ),
        ),
    )
