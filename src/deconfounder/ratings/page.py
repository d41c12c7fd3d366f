"""The tables, charts and sentences of a fitted recommender, and of its evaluation."""

from dataclasses import replace

import pandas as pd

from deconfounder.ratings.evaluation import RANKINGS, HeldOutScores
from deconfounder.ratings.fit import Model, RecommenderFit
from deconfounder.ratings.reading import Log
from deconfounder.ratings.selection_bias import SelectionBias
from deconfounder.report.choices import Choice, Choices
from deconfounder.report.formatting import cell
from deconfounder.report.page import Chart, Page, Table
from deconfounder.wording import counted, percent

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


def describe(
    log: Log, notes: list[str], fit: RecommenderFit, bias: SelectionBias, automatic: list[str]
) -> Page:
    """``automatic`` names the settings that the user left at auto."""
    (n_users, n_items), effects = log.rated.shape, bias.item_means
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
        choices=_choices(fit, automatic),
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
    return page.joined(_relation(fit, bias), Page(charts=(items,)))


def _choices(fit: RecommenderFit, automatic: list[str]) -> Choices:
    method = Choice("adjusted", "Exposure terms correct for who saw what.")
    model = Choice("intercepts", "It keeps to the ratings' scale, as the thesis's models do not.")
    if fit.family != "auto":
        method = Choice("published", "Algorithm 7.1 is how the thesis adjusts its outcome models.")
        model = Choice(fit.family, "Algorithm 7.1 needs one of the thesis's outcome models.")
    measure = "mean squared error" if fit.family == "auto" else "NDCG"
    rank = Choice(fit.model.settings.rank, f"It was tuned by {measure} on held-out ratings.")
    made = {"method": method, "model": model, "rank": rank}
    return Choices(**{setting: made[setting] for setting in automatic})


def _name(fit: RecommenderFit) -> str:
    base, how = "Factorisation with intercepts", "adjusted for exposure"
    if fit.family != "auto":
        base, how = f"{fit.family.title()} factorisation", "deconfounded by algorithm 7.1"
    how = {"naive": "unadjusted", "ipw": "with inverse propensity weights"}.get(fit.method, how)
    return f"{base}, {how}"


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


def _relation(fit: RecommenderFit, bias: SelectionBias) -> Page:
    if (frame := bias.by_exposure) is None:
        return Page(verdict=("This log is too small or too even to relate exposure to rating.",))
    value, low, high = bias.correlation
    if low <= 0 <= high:
        finding = "Exposure and rating are not clearly related"
    else:
        degree = "weakly" if abs(value) < 0.1 else "moderately" if abs(value) < 0.3 else "strongly"
        finding = f"Exposure and rating are {degree} related"
    is_modelled = fit.family == "auto" and fit.baseline
    source = "the exposure model" if is_modelled else "activity and popularity alone"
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


def _comparison(frame: pd.DataFrame, name: str, words: str) -> str:
    row = frame.loc[name]
    if row["difference_low"] > 0 or row["difference_high"] < 0:
        finding = "better" if (row["difference"] > 0) == (name in RANKINGS) else "worse"
    else:
        finding = "no clear difference"
    return (
        f"{words} is {cell(row['estimate'])}, against {cell(row['naive'])} unadjusted: {finding}."
    )


def evaluation_page(
    fit: RecommenderFit,
    found: HeldOutScores,
    notes: list[str],
    k: int,
    relevant: float,
    keep_seen: bool,
) -> Page:
    about = [f"{counted(found.n_ratings, 'rating')} by {counted(found.n_users, 'user')}.", *notes]
    if found.n_seen:
        fate = "kept, which flatters the scores" if keep_seen else "left out"
        about.append(f"{counted(found.n_seen, 'pair')} also rated in the log {fate}.")
    if unknown := found.n_unknown:
        about.append(f"In {counted(unknown, 'pair')}, the average stood in for an unknown ID.")
    caption = (
        f"k is {k}, and ratings of {relevant:g} or more are relevant; "
        f"{counted(found.n_relevant_users, 'user')} gave one. Higher is better in the first "
        f"three rows, and lower in the rest. {percent(fit.level)} intervals are across users."
    )
    frame, verdict = found.metrics, []
    if fit.baseline:
        caption += " `naive` is the unadjusted model."
        verdict.append(_comparison(frame, "ndcg", "NDCG"))
        verdict.append(_comparison(frame, "mse", "Mean squared error"))
    return Page(
        title=f"Predictions of {fit.rating} against test ratings",
        about=tuple(about),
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


def with_new_users(page: Page, log: Log, notes: list[str]) -> Page:
    users, ratings = counted(len(log.users), "user"), counted(len(log.ratings), "rating")
    return replace(page, about=(*page.about, f"{users} folded in since, from {ratings}.", *notes))
