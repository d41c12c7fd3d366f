"""The tables, charts and sentences of an analysis of many outcomes."""

import numpy as np
import pandas as pd

from deconfounder.confounding.estimates import arranged, q_values, t_intervals
from deconfounder.confounding.geometry import quantile
from deconfounder.confounding.regions import Regions
from deconfounder.confounding.scales import radius_to_r2, squared_radius
from deconfounder.confounding.tables import (
    COLUMNS,
    MOST_SHOWN,
    effects_table,
    forest_chart,
    strength_chart,
)
from deconfounder.confounding.verdict import (
    ASSUMPTION,
    agreement_sentences,
    found_sentence,
    ranking_of,
    refuted_sentence,
    sign_sentences,
)
from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.numerics.regression import critical_t
from deconfounder.outcomes.many.answer import Answer
from deconfounder.outcomes.many.fit import OutcomesFit
from deconfounder.outcomes.omitted_variable import point_robustness
from deconfounder.report.page import Chart, Page, Table, flagged
from deconfounder.wording import counted, named, percent


def describe(fit: OutcomesFit) -> Page:
    answer = fit.answer(fit.rank)
    regions, rows = answer.regions, np.arange(len(fit.index))
    single = regions.whole(rows).curve_ignoring_nulls(rows, np.array([regions.squared_radius]))[0]
    effects = arranged(
        answer.effects(rows),
        regions.evidence.naive,
        fit.naive_se,
        single_low=single[0],
        single_high=single[1],
    ).set_axis(fit.index)
    robustness = _robustness(fit, regions)
    survived = robustness["rv_factor_interval" + ("_nulls" if len(fit.nulls) else "")].to_numpy()
    ranking = ranking_of(effects, survived, regions)
    shown = ranking[: min(MOST_SHOWN, len(rows) - len(regions.nulls)) or MOST_SHOWN]
    asked = fit.index if fit.asked is None else fit.asked
    leading = tuple(asked.get_indexer(fit.index[ranking[:200]]).tolist())
    caption = (
        f"`estimate`, its {percent(fit.level)} interval (`low`, `high`), `p` and `q` assume "
        f"{_premise(fit, answer)}. `bound_low` and `bound_high` are the worst case at the assumed "
        "strength."
    )
    everyone = effects.reindex(asked)
    if fit.asked is not None:
        everyone["reason"] = np.where(asked.isin(fit.index), "", "constant or empty")
    tables = (
        effects_table(everyone, caption, leading),
        Table(
            name="robustness",
            title="Robustness values",
            frame=fit.scale.with_odds(robustness).reindex(asked),
            caption=_robustness_caption(fit),
            leading=leading,
        ),
        _strength_table(fit, answer),
    )
    charts = (
        forest_chart(
            effects, 1 / fit.spread, "Effect, in standard deviations of each outcome", caption
        ),
        _strength_chart(fit, answer, shown),
    )
    overruled = answer.posterior.overruled if answer.posterior else 0
    own = Page(
        verdict=tuple(_verdict(fit, answer, effects, survived)),
        assumptions=tuple(_assumptions(fit, answer)),
        checks=tuple(agreement_sentences(regions, overruled)),
        advice=tuple(_advice(fit)),
        tables=tables,
        charts=charts,
    )
    return own.joined(_by_rank(fit, effects, shown), _least_confounding(fit, regions))


def _premise(fit: OutcomesFit, answer: Answer) -> str:
    if answer.posterior:
        return f"that {ASSUMPTION}"
    if answer.unidentified.all():
        return "only the strength of confounding"
    if answer.model is None and len(fit.nulls):
        return "the least confounding that explains the nulls"
    return "no hidden confounding"


def _robustness(fit: OutcomesFit, regions: Regions) -> pd.DataFrame:
    evidence, rows = regions.evidence, np.arange(len(fit.index))
    margin = critical_t(evidence.df, fit.level) * evidence.se
    factor, suffixes = radius_to_r2(regions.without_nulls.robustness(rows)), ("", "_interval")
    columns = {}
    for suffix, shared, lost in zip(suffixes, factor, (0, margin), strict=True):
        columns[f"rv{suffix}"], columns[f"xrv{suffix}"] = point_robustness(
            np.maximum(np.abs(evidence.naive) - lost, 0) / fit.whole_loading
        )
        # The factors are part of the residual, so only simulation error can reverse these.
        single = columns[f"xrv{suffix}"]
        columns[f"rv_factor{suffix}"] = np.where(
            evidence.whole_residual, single, np.maximum(shared, single)
        )
    if len(fit.nulls):
        both = (radius_to_r2(each.robustness(rows)) for each in (regions, regions.whole(rows)))
        for suffix, shared, whole in zip(suffixes, *both, strict=True):
            either = np.maximum(columns[f"rv{suffix}"], whole)
            columns[f"rv{suffix}_nulls"] = regions.zero_at_nulls(either, rows)
            columns[f"xrv{suffix}_nulls"] = whole
            columns[f"rv_factor{suffix}_nulls"] = shared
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


def _strength_table(fit: OutcomesFit, answer: Answer) -> Table:
    shares = [answer.strength.r2, float(radius_to_r2(answer.regions.total))]
    frame = fit.scale.with_odds(pd.DataFrame({"r2": shares}, ["assumed", "total"]))
    return Table(
        name="strength",
        title="The strength of the bounds",
        frame=frame.rename(columns={"r2_odds": "odds"}),
        caption="`total` includes what any nulls need, if the assumed strength is on top of that.",
    )


def _strength_chart(fit: OutcomesFit, answer: Answer, shown: Ints) -> Chart:
    regions, steps = answer.regions, fit.scale.steps(answer.strength.r2)
    radii = squared_radius(steps["r2"].to_numpy())
    name = "bounds, given the nulls" if len(fit.nulls) else "bounds"
    curves = {name: regions.curve(shown, radii)}
    if len(fit.nulls):
        curves["without the nulls"] = regions.curve_ignoring_nulls(shown, radii)
    if not regions.evidence.whole_residual[shown].all():
        curves["single-outcome bounds"] = regions.whole(shown).curve_ignoring_nulls(shown, radii)
    marks, on_top = fit.scale.marks(answer.strength.r2), regions.on_top and len(fit.nulls) > 0
    return strength_chart(fit.index[shown], steps, curves, marks, "treatment", on_top)


def _by_rank(fit: OutcomesFit, effects: pd.DataFrame, shown: Ints) -> Page:
    if len(fit.by_rank) < 2:
        return Page()
    frames = [
        (effects.iloc[shown] if rank == fit.rank else fit.answer(rank).effects(shown))[COLUMNS[2:]]
        for rank in fit.by_rank
    ]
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
    return radius_to_r2(quantile(regions.least.min_squared_radius, np.array([0.5, tail, 1 - tail])))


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
    fit: OutcomesFit, answer: Answer, effects: pd.DataFrame, survived: Floats
) -> list[str]:
    regions, sentences = answer.regions, []
    if len(regions.nulls) < len(fit.index):
        sentences += sign_sentences(effects, survived, regions, "treatment", fit.scale.phrase)
    if regions.least.fixed.size and not regions.is_distrusted:
        least, low, high = _least_r2(fit, regions)
        sentences.append(
            f"For the treatment to have no effect on {named(fit.index[fit.nulls], 4)}, hidden "
            f"confounders must explain {fit.scale.phrase(least)} of its residual variance "
            f"(interval {percent(low)} to {percent(high)})."
        )
    elif answer.found is not None and not len(fit.nulls):
        sentence = found_sentence(radius_to_r2(answer.found), "treatment", fit.level)
        evidence = regions.evidence
        naive = q_values(t_intervals(evidence.naive, evidence.se, evidence.df, fit.level)[3])
        if lost := np.sum((naive <= 1 - fit.level) & (effects["q"] > 1 - fit.level)):
            sentence += (
                f" That takes away {counted(lost, 'sign')} that least squares finds, wrongly if "
                "it is the treatment that moves the factors."
            )
        sentences.append(sentence)
    return sentences or ["Every outcome is a null, so there is no effect to estimate."]


def _assumptions(fit: OutcomesFit, answer: Answer) -> list[str]:
    regions, strength, sentences = answer.regions, answer.strength, []
    if answer.posterior:
        sentences.append(
            f"For the estimate: {ASSUMPTION}. If the treatment moves a whole factor, that passes "
            "for confounding, and only nulls, a stated strength or the bounds guard against it."
        )
    if answer.unidentified.any():
        sentences.append(
            f"Nothing shows how {named(fit.index[answer.unidentified])} may be confounded, so the "
            "bounds serve as the interval."
        )
    total = fit.scale.phrase(float(radius_to_r2(regions.total)))
    beyond = f" beyond what the nulls need, or {total} in all" * bool(
        regions.least.fixed.size and strength.is_default
    )
    doubt = "effects that cancel the confounding would hide more"
    sentences.append(
        f"Hidden confounders explain at most {fit.scale.phrase(strength.r2)} of the treatment's "
        f"residual variance{beyond}. That is {strength.source}; "
        f"{doubt if answer.is_learned else 'the data cannot confirm it'}."
    )
    if regions.refuted:
        sentences.append(refuted_sentence(float(radius_to_r2(regions.total))))
    if len(fit.nulls):
        sentences.append(f"The treatment has no effect on {named(fit.index[fit.nulls])}.")
    if not regions.evidence.whole_residual.all():
        sentences.append(
            f"The bounds cover confounding shared through the {counted(fit.rank, 'factor')} of the "
            "outcomes, not a confounder of one outcome alone. `single_low` and `single_high` in "
            "`.effects` cover that too, and use no nulls."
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
