"""The tables, charts and sentences of an analysis with control outcomes."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.confounding.errors_page import errors_page
from deconfounder.confounding.naive import labels
from deconfounder.confounding.tables import effect_sentence, forest_chart
from deconfounder.controls.outcomes.effects import GroupEffect
from deconfounder.controls.outcomes.fitting import ControlsFit
from deconfounder.data.study import Study
from deconfounder.factors.catalogue import is_linear, resolve_model
from deconfounder.factors.checks.page import rank_page
from deconfounder.report.choices import Choice, Choices
from deconfounder.report.page import Chart, Page, Table, flagged
from deconfounder.wording import counted, percent

_FAILURES = {
    "unbalanced": "The factors that were used leave the controls correlated or unbalanced, so the "
    "effect is not identified and the interval is infinite. Try a higher `rank`, another `model` "
    "or more controls.",
    "no_overlap": "No positive weights balance the groups, so the effect is not identified and the "
    "interval is infinite. The estimate extrapolates; if that line can be trusted, say so with "
    "`adjustment='regression'`.",
}
_NO_AVERAGE = (
    "The treated rows are too few, or too narrow in their covariates, to give the average effect."
)


def describe(study: Study, fit: ControlsFit, published: bool, level: float) -> Page:
    index, averages = labels(study.names["treatment"], "treatment"), fit.averages
    naive = {"naive": fit.naive.slopes.estimate[0], "naive_se": fit.naive.naive_se[0]}
    effects = pd.DataFrame(naive | dict(averages.iloc[0]), index)
    caption = (
        f"The effect on the treated, as a difference in means, with its {percent(level)} interval."
    )
    if (step := np.ptp(study.values["treatment"])) != 1:
        caption += f" It is divided by {step:g}, the gap between the treatment's two values."
    failure = (_FAILURES[fit.on_treated.failure],) if fit.on_treated.failure else ()
    verdict = [effect_sentence(averages.iloc[0], "On the treated"), *failure]
    if has_average := "average" in averages.index:
        verdict.append(effect_sentence(averages.loc["average"], "Over everyone"))
    controls = counted(len(study.names["controls"]), "control outcome")
    return Page(
        title=f"Effect of {study.contrast} on {study.names['outcome'][0]}, from {controls}",
        about=(
            *study.describe(),
            f"{fit.is_treated.sum():,} are treated. Intervals allow for unequal variances"
            + ("." if study.clusters is None else f" and {study.clusters.max() + 1:,} clusters."),
        ),
        verdict=(*verdict, *errors_page(study, fit.naive, index).verdict),
        assumptions=(*_assumptions(fit.scores.rank, fit.on_treated, published), *failure),
        checks=() if has_average else (flagged(_NO_AVERAGE),),
        tables=(
            Table(name="effects", title="Effect", frame=effects, caption=caption, in_summary=True),
            Table(name="average_effects", title="Effects by group", frame=averages),
        ),
        charts=(forest_chart(averages.assign(naive=naive["naive"]), 1.0, "Effect", caption),),
    ).joined(_diagnostics(study, fit, index))


def choices_page(fit: ControlsFit, model: Any, adjustment: str, published: bool) -> Page:
    """The linear model's ranks, and what was chosen for the settings that were left at auto."""
    family, used, found = resolve_model(model, "auto")[0], fit.scores.rank, fit.scores.choice
    page = rank_page(found)
    if (rank := page.choices.rank) and (used != found.rank or not is_linear(family)):
        finding = f"A linear model of the controls finds {counted(found.rank, 'factor')}"
        rank = Choice(used, f"{finding}, and this is the nearest rank that the analysis can use.")
    adjusted = Choice("regression", "That suits a continuous outcome.")
    if published:
        adjusted = Choice("regression", "That is the published method's default.")
    elif fit.is_weighted:
        adjusted = Choice("weighting", "That suits a binary or count outcome.")
    linear = Choice("factor_analysis", "Controls get a linear model unless another is named.")
    choices = Choices(
        model=linear if family is None else None,
        rank=rank,
        adjustment=adjusted if adjustment == "auto" else None,
    )
    return replace(page if is_linear(family) else Page(), choices=choices)


def _assumptions(rank: int, effect: GroupEffect, published: bool) -> tuple[str, ...]:
    form = "The mean untreated outcome is linear in the factors and covariates."
    if published:
        form = (
            "The substitute is the confounder itself. Its noise, and the outcome's part in it, "
            "bias the estimate unless there are hundreds of controls."
        )
    elif effect.is_tilted:
        form = (
            "The log odds of treatment are about linear in the factors and covariates, or else "
            "the mean untreated outcome is."
        )
    return (
        f"Every hidden confounder is among the {counted(rank, 'factor')} of the controls. One that "
        "affects the outcome and no control is not adjusted for.",
        "The treatment affects no control, and given the factors the controls' noise is "
        "independent of each other and of the outcome.",
        form,
    )


def _diagnostics(study: Study, fit: ControlsFit, index: pd.Index) -> Page:
    """Balance, overlap and the instruments' strength."""
    effect, weights, untreated = fit.on_treated, fit.balance.weights, ~fit.is_treated
    covariates = [study.covariates.column_names[at] for at in study.projection.kept]
    names = labels([*study.names["controls"], *covariates], "column")
    balance = pd.DataFrame(fit.balance.differences.T, names, ["before", "after"])
    (before, after), effective = fit.balance.beyond_chance, 1 / np.sum(weights**2)
    overlap = pd.DataFrame({"untreated_rows": untreated.sum(), "effective_rows": effective}, index)
    overlap["negative_weight"] = np.abs(np.minimum(weights, 0)).sum()
    checks = [
        f"Beyond chance, the groups differ on the controls by {before:.2f} standard deviations "
        f"before adjustment, and {after:.2f} after (root mean square).",
        f"The weighted untreated rows are worth {effective:,.0f} of their {untreated.sum():,}.",
    ]
    if effect.strength is not None:
        overlap["instrument_strength"] = effect.strength
        weak = "weak, so the interval is widened to hold regardless, and the estimate is unreliable"
        sentence = (
            "As instruments for each other, the halves of the controls are "
            f"{weak if effect.is_weak else 'strong'} (F = {effect.strength:,.1f})."
        )
        checks.append(flagged(sentence, effect.is_weak))
    caption = "Treated less untreated, in standard deviations."
    by_row = pd.DataFrame({"weight": weights}, study.labels)[untreated]
    tables = (
        Table(name="balance", title="Balance", frame=balance, caption=caption),
        Table(name="overlap", title="Overlap and strength", frame=overlap),
        Table(name="weights", title="Weights", frame=by_row, in_report=False),
    )
    chart = Chart(
        name="balance",
        kind="bars",
        title="Balance",
        frame=balance.iloc[np.sort(np.argsort(-np.abs(fit.balance.differences[0]))[:40])],
        caption=f"{caption} The 40 that differed most, at most.",
        labels={"x": caption},
    )
    return Page(checks=tuple(checks), tables=tables, charts=(chart,))
