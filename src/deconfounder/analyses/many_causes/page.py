"""The tables, charts and sentences of an analysis of many causes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from deconfounder.analyses.many_causes.regions import Regions
from deconfounder.analyses.shared.bounds import (
    DISTRUST,
    MOST_SHOWN,
    agreement_sentences,
    effects_table,
    forest_chart,
    refuted_sentence,
    strength_chart,
    unsigned_sentence,
)
from deconfounder.analyses.shared.strength import steps_up_to
from deconfounder.core.arrays import Floats, Ints, squared_norms
from deconfounder.core.bias.geometry import quantile
from deconfounder.present.parts import Page, Table
from deconfounder.wording import counted, named, percent

if TYPE_CHECKING:
    from deconfounder.analyses.many_causes.fit import CausesFit


def describe(fit: CausesFit) -> Page:
    regions, rows = Regions(fit), np.arange(len(fit.index))
    effects = regions.effects(rows, fit.estimate).set_axis(fit.index)
    effects.insert(0, "naive", fit.evidence.naive)
    effects.insert(1, "naive_se", fit.naive_se)
    effects = fit.with_alternative(effects)
    robustness = regions.robustness(rows).set_axis(fit.index)
    survived = robustness["rv_factor_interval"].to_numpy()
    clarity = np.abs(effects["low"] + effects["high"]) / (effects["high"] - effects["low"] + 1e-300)
    ranking = np.lexsort((-clarity, -survived * _signed(effects, "low", "high")))
    leading, shown = tuple(ranking[:200].tolist()), ranking[:MOST_SHOWN]

    is_default = fit.evidence.rank > 0 and fit.alternative is None
    premise = (
        "that the effects are not patterned like the loadings"
        if is_default
        else "no hidden confounding"
    )
    if fit.alternative:
        premise = "the method's own model, stated with the assumptions"
    caption = (
        f"`estimate` and its {percent(fit.level)} interval (`low`, `high`) assume {premise}. "
        "`bound_low` and `bound_high` are the worst case, and do not."
        + " `unshrunk` is the naive estimate less its expected bias."
        * is_default
    )
    meaning = (
        "The least share of the outcome's residual variance that shared confounders must explain "
        "for the bounds on the estimate, or on its `_interval`, to reach zero. At 1, no such "
        "confounding can."
    )
    steps = steps_up_to(1.0, fit.r2)
    series = {"bounds": regions.curve(shown, steps, with_nulls=False)}
    if len(fit.nulls):
        series = {
            "bounds, given the nulls": regions.curve(shown, steps),
            "without the nulls": series["bounds"],
        }
    marks = pd.DataFrame({"r2": [fit.r2]}, ["assumed"])
    own = Page(
        verdict=tuple(_verdict(fit, regions, effects, survived, ranking)),
        assumptions=tuple(_assumptions(fit, regions)),
        checks=tuple(agreement_sentences(regions.least)),
        advice=tuple(_advice(fit, regions)),
        tables=(
            effects_table(effects, caption, leading),
            Table(
                name="robustness",
                title="Robustness values",
                frame=robustness,
                caption=meaning,
                leading=leading,
            ),
        ),
        charts=(
            forest_chart(
                effects,
                fit.spread,
                "Effect of one standard deviation of each cause",
                caption,
            ),
            strength_chart(fit.index[shown], pd.DataFrame({"r2": steps}), series, marks, "outcome"),
        ),
    )
    return own.joined(fit.page)


def _signed(effects: pd.DataFrame, low: str, high: str) -> np.ndarray:
    return ((effects[low] > 0) | (effects[high] < 0)).to_numpy()


def _verdict(
    fit: CausesFit, regions: Regions, effects: pd.DataFrame, survived: Floats, ranking: Ints
) -> list[str]:
    index, sentences = fit.index[ranking], []
    if regions.unbounded.any():
        sentences.append(
            f"The effects of {named(fit.index[regions.unbounded])} are not identified, and have no "
            "finite bounds."
        )
    if fit.alternative and (unsure := fit.alternative.unsure) is not None and unsure.any():
        sentences.append(
            f"The proxies do not identify the effects of {named(fit.index[unsure])}. Each has the "
            "default estimate, and its bounds as its interval."
        )
    if regions.unbounded.all():
        return sentences
    safe, likely = (
        _signed(effects, *ends)[ranking] for ends in (("bound_low", "bound_high"), ("low", "high"))
    )
    signed = [
        f"{name} ({'+' if value > 0 else '-'})"
        for name, value in effects["bound_low"].iloc[ranking[safe]].items()
    ]
    reach = (
        "any confounding shared through the factors"
        if fit.r2 == 1
        else "shared confounding of the assumed strength"
    )
    sentences.append(
        f"The sign survives {reach} for {named(signed, 8)}."
        if signed
        else f"No sign is certain to survive {reach}."
    )
    if regions.is_distrusted:
        return [DISTRUST, *sentences]
    same_side = (effects["naive"] * effects["estimate"] > 0).to_numpy() | bool(len(fit.nulls))
    partly = likely & ~safe & (survived * same_side > 0)[ranking]
    if partly.any():
        shares = [
            f"{name} ({percent(share)})"
            for name, share in zip(index[partly], survived[ranking[partly]], strict=True)
        ]
        sentences.append(
            "It survives confounders that explain up to this share of the outcome's residual "
            f"variance: {named(shares, 8)}."
        )
    if (assumed := likely & ~safe & ~partly).any():
        sentences.append(
            f"It rests wholly on the estimate's assumption for {named(index[assumed])}."
        )
    if (unclear := ~likely & ~np.isin(ranking, fit.nulls)).any():
        sentences.append(unsigned_sentence(index[unclear]))
    if fit.evidence.rank and fit.alternative is None:
        assert fit.confounding is not None
        tail = (1 - fit.level) / 2
        middle, low, high = quantile(
            squared_norms(fit.confounding), np.array([0.5, tail, 1 - tail])
        )
        sentences.append(
            f"On the estimate's assumption, confounders explain {percent(middle)} of the outcome's "
            f"residual variance (interval {percent(low)} to {percent(high)})."
        )
    return sentences


def _assumptions(fit: CausesFit, regions: Regions) -> list[str]:
    rank, sentences = fit.evidence.rank, []
    if fit.alternative:
        sentences.append(f"For the estimate: {fit.alternative.premise}.")
    elif rank:
        sentences.append(
            "For the estimate: the effects are not themselves patterned like the causes' loadings "
            "on the factors. If they are, the intervals can miss, and the bounds still hold."
        )
    else:
        sentences.append("For the estimate: there is no hidden confounding.")
    shared = (
        f"through the {counted(fit.rank, 'factor')} of the causes" if rank else "between causes"
    )
    sentences.append(
        f"The bounds cover confounding shared {shared}, not a confounder of one cause alone."
    )
    if fit.r2 < 1:
        sentences.append(
            f"Confounders explain at most {percent(fit.r2)} of the outcome's residual variance."
        )
    if fit.r2_causes is not None and fit.unidentified.any():
        sentences.append(
            f"Confounders explain at most {percent(fit.r2_causes)} of the variance of "
            f"{named(fit.index[fit.unidentified])}, as given, which bounds their bias."
        )
    if len(fit.nulls):
        sentences.append(
            f"There is no effect of {named(fit.index[fit.nulls])}."
            + " Only the bounds use that."
            * bool(fit.alternative and fit.alternative.unsure is None)
        )
    if regions.rejected:
        sentences.append(
            "The data reject the nulls or the model: no confounding through the factors is strong "
            "enough to explain them. The bounds therefore also cover the case of no nulls."
        )
    elif regions.refuted:
        sentences.append(refuted_sentence(regions.limit))
    sentences.append(
        "Effects are the slopes of a regression, and no cause affects another cause or a covariate."
    )
    return sentences


def _advice(fit: CausesFit, regions: Regions) -> list[str]:
    sentences = []
    if regions.unbounded.any():
        sentences.append(
            "More causes with the same confounders, or a limit on how much of a cause they "
            "explain (`r2_causes`)."
        )
    if len(fit.nulls) < fit.evidence.rank:
        sentences.append(
            "Causes that cannot affect the outcome (`null_causes`). "
            f"{counted(fit.evidence.rank, 'null')} can fix the confounding."
        )
    if fit.r2 == 1:
        sentences.append(
            "A limit on the share of the outcome's residual variance that confounders explain "
            "(`r2`)."
        )
    return sentences
