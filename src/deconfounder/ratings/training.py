"""From a log to a fitted model and the unadjusted one beside it."""

from dataclasses import replace
from functools import partial
from typing import Any

from deconfounder.data.arguments import rank_or_auto, whole_number
from deconfounder.data.missing import as_given
from deconfounder.data.names import Name
from deconfounder.errors import InputError
from deconfounder.numerics.blocks import serial_blas
from deconfounder.ratings.adjusted import fit_adjusted
from deconfounder.ratings.exposure import blended_ranks, fit_exposure, independent_exposure
from deconfounder.ratings.fit import Model, RecommenderFit, require_scale
from deconfounder.ratings.page import describe
from deconfounder.ratings.published import fit_published
from deconfounder.ratings.reading import Pairs, as_log, in_content_order
from deconfounder.ratings.result import Recommender
from deconfounder.wording import counted

MOST_RANK = 200


def fit_recommender(
    pairs: Pairs,
    notes: list[str],
    rating: Name,
    method: str,
    family: str,
    rank: object,
    penalty: float | None,
    repeats: str,
    missing: Any,
    level: float,
    seed: int,
) -> Recommender:
    log = as_log(in_content_order(pairs))
    n_users, n_items = log.rated.shape
    if log.ratings.std() <= 1e-14 * abs(log.ratings.mean()):
        raise InputError(
            f"Column {rating!r} is {log.ratings[0]:g} in all of its "
            f"{counted(len(log.ratings), 'row')}, so there are no tastes to predict. For clicks "
            "or views alone, see `factors.PoissonFactorization`."
        )
    require_scale(log.ratings, rating, method, family)
    if family == "poisson" and penalty is not None:
        raise InputError(
            "The Poisson outcome model has gamma priors and no `penalty`. Leave it out."
        )
    sizes = f"{counted(n_users, 'user')}, {counted(n_items, 'item')} and the limit of {MOST_RANK}"
    asked = rank_or_auto(rank, min(n_users, n_items, MOST_RANK), sizes)
    if family != "auto" and asked is not None:
        whole_number("rank", asked, 1)

    model: Model
    baseline: Model
    exposure = independent_exposure(log.exposed)
    with serial_blas():
        if family == "auto":
            adjusted = partial(
                fit_adjusted, log.rated, log.ratings, rank=asked, penalty=penalty, seed=seed
            )
            model = baseline = adjusted(None)
            if method != "naive":
                fitted = fit_exposure(log.exposed, blended_ranks(len(log.exposed)), seed)
                model = adjusted(fitted, baseline.settings, weighted=method == "ipw")
                exposure = fitted.relative
        else:
            published = partial(
                fit_published,
                log.rated,
                log.ratings,
                family=family,
                rank=asked,
                penalty=penalty,
                seed=seed,
            )
            model = baseline = published(None)
            if method != "naive":
                model = (
                    published(None, weighted=True) if method == "ipw" else published(log.exposed)
                )
        # Items with the same record differ only by their random starts, which their IDs allotted.
        twins = log.twin_items()
        model, baseline = (replace(m, scores=m.scores.pooled(twins)) for m in (model, baseline))
        fit = RecommenderFit(
            users=log.users,
            items=log.items,
            rating=rating,
            exposed=replace(log.exposed),  # without the transposed copy
            is_rated=log.is_rated,
            method=method,
            family=family,
            model=model,
            baseline=None if method == "naive" else baseline,
            rating_range=(float(log.ratings.min()), float(log.ratings.max())),
            repeats=repeats,
            level=level,
            missing=as_given(missing),
        )
        return Recommender(
            page=describe(log, notes, fit, exposure), rank=model.settings.rank, fit=fit
        )
