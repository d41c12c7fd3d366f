"""The tables, charts and sentences of an analysis of many outcomes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from deconfounder.analyses.many_outcomes.regions import Regions
from deconfounder.analyses.shared.bounds import (
    DISTRUST,
    MOST_SHOWN,
    agreement_sentences,
    effects_table,
    forest_chart,
    nulls_disagree,
    refuted_sentence,
    strength_chart,
    unsigned_sentence,
)
from deconfounder.core.arrays import Floats, Ints
from deconfounder.core.bias.geometry import quantile
from deconfounder.core.bias.single_outcome import point_robustness
from deconfounder.core.bias.strength import radius_to_r2, squared_radius
from deconfounder.core.linear.regression import critical_t
from deconfounder.present.parts import Chart, Page, Table, flagged
from deconfounder.wording import counted, named, percent

if TYPE_CHECKING:
    from deconfounder.analyses.many_outcomes.fit import OutcomesFit

_MOST_VERDICTS = 5


def describe(fit: OutcomesFit) -> Page:
    regions = fit.regions(fit.evidence(fit.rank))
    effects, robustness = _effects(fit, regions), _robustness(fit, regions)
    survived = robustness["rv_factor_interval" + ("_nulls" if len(fit.nulls) else "")].to_numpy()
    signed = ((effects["low"] > 0) | (effects["high"] < 0)).to_numpy()
    ranking = np.lexsort((-np.abs(effects["estimate"] / fit.spread), -survived * signed))
    ranking = ranking[~np.isin(ranking, fit.nulls)]
    shown = ranking[:MOST_SHOWN] if len(ranking) else fit.nulls[:MOST_SHOWN]
    leading = tuple(ranking[:200].tolist())
    premise = (
        "the least confounding that explains the nulls"
        if len(fit.nulls)
        else "no hidden confounding"
    )
    caption = (
        f"`estimate` and its {percent(fit.level)} interval (`low`, `high`) assume {premise}. "
        "`bound_low` and `bound_high` are the worst case at the assumed strength."
    )
    tables = (
        effects_table(effects, caption, leading),
        Table(
            name="robustness",
            title="Robustness values",
            frame=fit.scale.with_odds(robustness),
            caption=_robustness_caption(fit),
            leading=leading,
        ),
    )
    charts = (
        forest_chart(
            effects, 1 / fit.spread, "Effect, in standard deviations of each outcome", caption
        ),
        _strength_chart(fit, regions, shown),
    )
    own = Page(
        verdict=tuple(_verdict(fit, regions, effects, survived, ranking[signed[ranking]])),
        assumptions=tuple(_assumptions(fit, regions)),
        checks=tuple(agreement_sentences(regions.least)),
        advice=tuple(_advice(fit)),
        tables=tables,
        charts=charts,
    )
    return own.joined(_by_rank(fit, shown), _least_confounding(fit, regions), fit.page)


def _effects(fit: OutcomesFit, regions: Regions) -> pd.DataFrame:
    rows = np.arange(len(fit.index))
    frame = regions.effects(rows).set_axis(fit.index)
    frame.insert(0, "naive", regions.evidence.naive)
    frame.insert(1, "naive_se", fit.naive_se)
    single = regions.without_nulls().whole(rows).bounds(rows, regions.least.spent + regions.free)
    frame["single_low"], frame["single_high"] = single
    return frame


def _robustness(fit: OutcomesFit, regions: Regions) -> pd.DataFrame:
    evidence, rows = regions.evidence, np.arange(len(fit.index))
    margin = critical_t(evidence.df, fit.level) * evidence.se
    factor = regions.without_nulls().robustness(rows)
    columns = {}
    for suffix, distance in (
        ("", np.abs(evidence.naive)),
        ("_interval", np.abs(evidence.naive) - margin),
    ):
        columns[f"rv{suffix}"], columns[f"xrv{suffix}"] = point_robustness(
            np.maximum(distance, 0) / fit.whole_loading
        )
        # The factors are part of the residual, so only simulation error can reverse these.
        single = columns[f"xrv{suffix}"]
        columns[f"rv_factor{suffix}"] = np.where(
            evidence.exposed, single, np.maximum(factor[suffix], single)
        )
    if len(fit.nulls):
        factor, whole = regions.robustness(rows), regions.whole(rows).robustness(rows)
        for suffix in factor:
            either = np.maximum(columns[f"rv{suffix}"], whole[suffix].to_numpy())
            columns[f"rv{suffix}_nulls"] = np.where(np.isin(rows, fit.nulls), 0.0, either)
            columns[f"xrv{suffix}_nulls"] = whole[suffix].to_numpy()
            columns[f"rv_factor{suffix}_nulls"] = factor[suffix].to_numpy()
    return pd.DataFrame(columns, fit.index)


def _robustness_caption(fit: OutcomesFit) -> str:
    return (
        "The least share of the treatment's residual variance that confounders must explain to "
        "bring an effect to zero, if they explain the same share of the outcome's (`rv`), all of "
        "it (`xrv`), or what the factors do (`rv_factor`). `_interval` is the same for the "
        "interval"
        + (", `_nulls` given the null outcomes" if len(fit.nulls) else "")
        + (", `_odds` on the odds scale." if fit.scale.prevalence is not None else ".")
    )


def _strength_chart(fit: OutcomesFit, regions: Regions, shown: Ints) -> Chart:
    steps = fit.scale.steps(fit.strength.r2)
    r2 = steps["r2"].to_numpy()
    curves = {"bounds, given the nulls" if len(fit.nulls) else "bounds": regions.curve(shown, r2)}
    if len(fit.nulls):
        curves["without the nulls"] = regions.curve(shown, r2, ignoring_nulls=True)
    if not regions.evidence.exposed[shown].all():
        curves["single-outcome bounds"] = regions.whole(shown).curve(shown, r2, ignoring_nulls=True)
    marks, on_top = fit.scale.marks(fit.strength.r2), regions.on_top and len(fit.nulls) > 0
    return strength_chart(fit.index[shown], steps, curves, marks, "treatment", on_top)


def _by_rank(fit: OutcomesFit, shown: Ints) -> Page:
    if len(fit.by_rank) < 2:
        return Page()
    frames = [fit.regions(fit.evidence(rank)).effects(shown) for rank in fit.by_rank]
    values = np.stack([frame.to_numpy() for frame in frames], axis=1)
    keys = [fit.index[shown].repeat(len(frames)), np.tile(list(fit.by_rank), len(shown))]
    frame = pd.DataFrame(
        values.reshape(-1, values.shape[2]),
        pd.MultiIndex.from_arrays(keys, names=["outcome", "rank"]),
        frames[0].columns,
    )
    positive, negative = (values[:, :, 1] > 0).any(axis=1), (values[:, :, 2] < 0).any(axis=1)
    flips = fit.index[shown[positive & negative]]
    title, caption = (
        "Results by rank",
        "Too low a rank misses confounding; too high a rank only widens the bounds.",
    )
    marks = pd.DataFrame({"rank": [fit.rank]})
    return Page(
        checks=(flagged(f"The sign of {named(flips)} depends on the rank; see `.by_rank`."),)
        if len(flips)
        else (),
        tables=(Table(name="by_rank", title=title, frame=frame, caption=caption),),
        charts=(
            Chart(
                name="by_rank",
                kind="by_rank",
                title=title,
                frame=frame,
                caption=caption,
                marks=marks,
            ),
        ),
    )


def _least_r2(fit: OutcomesFit, regions: Regions) -> Floats:
    tail = (1 - fit.level) / 2
    return radius_to_r2(quantile(regions.least.spent, np.array([0.5, tail, 1 - tail])))


def _least_confounding(fit: OutcomesFit, regions: Regions) -> Page:
    if not regions.least.fixed.size:
        return Page()
    frame = fit.scale.with_odds(
        pd.DataFrame({"r2": _least_r2(fit, regions)}, ["estimate", "low", "high"])
    )
    title = "The least confounding that explains the nulls"
    return Page(
        tables=(
            Table(
                name="least_confounding",
                title=title,
                frame=frame.rename(columns={"r2_odds": "odds"}),
            ),
        )
    )


def _verdict(
    fit: OutcomesFit, regions: Regions, effects: pd.DataFrame, survived: Floats, signed: Ints
) -> list[str]:
    sentences, least = [], 0.0
    if regions.least.fixed.size:
        least, low, high = _least_r2(fit, regions)
        sentences.append(
            f"For the treatment to have no effect on {named(fit.index[fit.nulls], 4)}, hidden "
            f"confounders must explain {fit.scale.phrase(least)} of its residual variance "
            f"(interval {percent(low)} to {percent(high)})."
        )
    if len(fit.nulls) == len(fit.index):
        return sentences or ["Every outcome is a null, so there is no effect to estimate."]
    if nulls_disagree(regions.least):
        sentences = [DISTRUST]
    else:
        sentences += _signs(fit, regions, effects["estimate"].to_numpy(), survived, signed, least)
    safe = fit.index[(effects["bound_low"] > 0) | (effects["bound_high"] < 0)]
    sentences.append(
        f"At the assumed strength, the bounds exclude zero for {named(safe)}."
        if len(safe)
        else "At the assumed strength, every bound holds zero: confounding could explain any of "
        "these effects."
    )
    return sentences


def _signs(
    fit: OutcomesFit,
    regions: Regions,
    estimate: Floats,
    survived: Floats,
    signed: Ints,
    least: float,
) -> list[str]:
    sentences = []
    for at in signed[:_MOST_VERDICTS]:
        kind = "any confounders" if regions.evidence.exposed[at] else "shared confounders"
        limit = (
            f"{kind} that explain up to {fit.scale.phrase(survived[at])}"
            + " of the treatment's residual variance" * int(at == signed[0])
        )
        if survived[at] > 0.999:
            limit = "any confounding through the factors, since the nulls fix it"
        elif survived[at] <= least:
            limit = "no confounding beyond what the nulls need"
        sentences.append(
            f"{fit.index[at]}: {'positive' if estimate[at] > 0 else 'negative'}. The sign survives "
            f"{limit}."
        )
    if len(signed) > _MOST_VERDICTS:
        sentences.append(f"`.robustness` has this for {len(signed) - _MOST_VERDICTS:,} more.")
    if len(unsigned := np.setdiff1d(np.delete(np.arange(len(fit.index)), fit.nulls), signed)):
        sentences.append(unsigned_sentence(fit.index[unsigned]))
    return sentences


def _assumptions(fit: OutcomesFit, regions: Regions) -> list[str]:
    beyond = ", beyond what the nulls need" if len(fit.nulls) and regions.on_top else ""
    sentences = [
        f"Hidden confounders explain at most {fit.scale.phrase(fit.strength.r2)} of the "
        f"treatment's residual variance{beyond}. That is {fit.strength.source}; the data cannot "
        "confirm it."
    ]
    if regions.refuted:
        total = radius_to_r2(np.median(regions.least.spent) + squared_radius(fit.strength.r2))
        sentences.append(refuted_sentence(float(total)))
    if len(fit.nulls):
        sentences.append(f"The treatment has no effect on {named(fit.index[fit.nulls])}.")
    if not regions.evidence.exposed.all():
        sentences.append(
            f"The bounds cover confounding shared through the {counted(fit.rank, 'factor')} of the "
            "outcomes, not a confounder of one outcome alone. `single_low` and `single_high` "
            "cover that too, and use no nulls."
        )
    if len(fit.whole_residual):
        sentences.append(
            f"The whole residual of {named(fit.index[fit.whole_residual])} may be confounding."
        )
    sentences.append(
        "The outcomes are linear in the treatment and covariates, and the treatment affects no "
        "covariate."
    )
    return sentences


def _advice(fit: OutcomesFit) -> list[str]:
    sentences = []
    if len(fit.nulls) < max(fit.rank, 1):
        sentences.append(
            f"{'Another' if len(fit.nulls) else 'An'} outcome that the treatment cannot affect, "
            "but the same confounders can (`null_outcomes`)."
        )
    if fit.strength.is_default:
        scales = (
            "`r2`, `odds` or `benchmark`"
            if fit.scale.prevalence is not None
            else "`r2` or `benchmark`"
        )
        sentences.append(f"A strength of confounding that you can defend ({scales}).")
    if not fit.rank:
        sentences.append(
            "More outcomes that the same confounders would affect: a factor needs three."
        )
    return sentences
