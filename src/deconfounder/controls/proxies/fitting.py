"""From the rows to the effect, at each number of confounders that the proxies can measure."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.confounding.errors_page import errors_page
from deconfounder.confounding.naive import (
    checked_regression,
    choose_errors,
    independent_residuals,
    labels,
)
from deconfounder.confounding.tables import effect_sentence, forest_chart
from deconfounder.controls.proxies.result import ProximalResult
from deconfounder.data.arguments import rank_or_auto, whole_number
from deconfounder.data.study import Study
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats
from deconfounder.numerics.regression import Errors, critical_t
from deconfounder.numerics.two_stage import REFUTED, Proxies, ProxyFit
from deconfounder.report.page import Page, Table, flagged
from deconfounder.wording import counted, named, p_value, percent

MOST_PROXIES = 200
_MOST_RANKS_SHOWN = 5
_ROLES = ("treatment", "treatment_proxies", "outcome_proxies")


def _rank(given: Any, n_near: int, n_far: int) -> int:
    counts = f"{n_near:,} treatment and {n_far:,} outcome proxies"
    if max(n_near, n_far) > MOST_PROXIES:
        raise InputError(
            f"There are {counts}, over the limit of {MOST_PROXIES} each. `control_outcomes` takes "
            "more."
        )
    if (rank := rank_or_auto(given, min(n_near, n_far), counts)) is not None:
        return whole_number("rank", rank, 1)
    if n_near < n_far:
        raise InputError(
            f"There are {counts}, and each outcome proxy needs a treatment proxy. Give more, or "
            f"the number of hidden confounders as `rank` (at most {n_near:,})."
        )
    return n_far


def _columns(study: Study) -> Floats:
    return independent_residuals(
        study,
        study.projection,
        np.hstack([study.values[role] for role in _ROLES]),
        [name for role in _ROLES for name in study.names[role]],
    )


def _proxies(study: Study, columns: Floats) -> Proxies:
    ends = [1, 1 + len(study.names["treatment_proxies"])]
    treatment, instruments, measures = np.split(columns, ends, axis=1)
    outcome = study.projection.residuals(study.values["outcome"])
    return Proxies(outcome, treatment, instruments, measures, study.projection, study.clusters)


def _with_other_rows(study: Study, fit: ProxyFit, rank: int, errors: Errors) -> ProxyFit:
    """Rows that carry the second stage have bent the first too, so both are fitted without them."""
    slopes = fit.slopes
    if not slopes.widened[0]:
        return fit
    try:
        rest = study.take(~np.isin(np.arange(study.n_rows), slopes.carriers[0]))
        again = _proxies(rest, _columns(rest)).fit(rank, errors != "classical")
    except InputError:  # the other rows have no estimate of their own
        return fit
    if again is None:
        return fit
    without, se = again.slopes.estimate, again.slopes.chosen("auto")[0]
    widened = se + np.abs(slopes.estimate - without) / critical_t(slopes.df, 0.95)
    return replace(fit, slopes=replace(slopes, without=without, widened=widened))


def analyse(study: Study, given_rank: Any, errors: Errors, level: float) -> ProximalResult:
    near, far = study.names["treatment_proxies"], study.names["outcome_proxies"]
    rank, index = (
        _rank(given_rank, len(near), len(far)),
        labels(study.names["treatment"], "treatment"),
    )
    columns, outcome = _columns(study), study.values["outcome"]
    naive = checked_regression(
        columns, outcome, study.names["outcome"], study.projection, study.clusters
    )
    proxies = _proxies(study, columns)
    shown = min(max(proxies.shown, 1), rank)
    ranks = sorted({*range(1, min(len(near), len(far), _MOST_RANKS_SHOWN) + 1), shown, rank})
    fits = {
        r: _with_other_rows(study, fit, r, errors)
        for r in ranks
        if (fit := proxies.fit(r, errors != "classical"))
    }
    if rank not in fits:
        raise InputError(
            f"Given the treatment and covariates, {named(near)} cannot predict {named(far)} at "
            "all, so they measure no common confounder. Choose other proxies."
        )

    def row(r: int) -> dict[str, float]:
        chosen = choose_errors(study, fits[r].slopes, errors, index)
        low, high = fits[r].interval(chosen.se[0], chosen.df[0], level)
        if fits[r].agreement <= REFUTED or proxies.suffices[r] <= REFUTED:
            low, high = -np.inf, np.inf
        return {
            "estimate": fits[r].slopes.estimate[0],
            "se": chosen.se[0],
            "low": low,
            "high": high,
            "strength": fits[r].strength,
            "p_agree": fits[r].agreement,
            "p_enough": proxies.suffices[r],
        }

    by_rank = pd.DataFrame([row(r) for r in fits], pd.Index(list(fits), name="rank"))
    chosen, found = choose_errors(study, fits[rank].slopes, errors, index), by_rank.loc[rank].copy()
    used = rank
    # Spare outcome proxies look like weak measures of a confounder of which there is no sign.
    if given_rank == "auto" and shown < rank and not fits[rank].is_strong and fits[shown].is_strong:
        used, usual = shown, replace(fits[rank], strength=np.inf)
        low, high = usual.interval(chosen.se[0], chosen.df[0], level)
        found["low"] = min(low, by_rank.loc[used, "low"])
        found["high"] = max(high, by_rank.loc[used, "high"])
    everyone = labels([name for role in _ROLES for name in study.names[role]], "column")
    effects = pd.DataFrame(
        {
            "naive": naive.slopes.estimate[0],
            "naive_se": choose_errors(study, naive.slopes, errors, everyone).naive_se[0],
            **found[["estimate", "se", "low", "high"]],
        },
        index,
    )
    caption = (
        f"`estimate` and its {percent(level)} interval assume that the proxies are valid. `naive` "
        "takes them as ordinary covariates."
    )
    meaning = (
        "By the number of hidden confounders. `strength` is the first-stage F. A small `p_agree` "
        "says that the treatment proxies give different answers, and a small `p_enough` that the "
        "outcome proxies show a further confounder."
    )
    is_robust = chosen.robust[0] and study.clusters is None
    said = errors_page(study, chosen, index)
    page = Page(
        title=f"Effect of {study.contrast} on {study.names['outcome'][0]}, from proxies",
        about=(
            *study.describe(),
            "Standard errors of the estimate are robust to unequal variances (HC2)."
            if is_robust and chosen.naive_se[0] != chosen.se[0]
            else said.about[0],
        ),
        verdict=(
            *_verdict(found, fits[used], proxies.suffices[used], used),
            *[
                effect_sentence(
                    by_rank.loc[rank, ["estimate", "low", "high"]],
                    f"That interval and the checks are for the {counted(used, 'confounder')} that "
                    f"the proxies show; `estimate` and `se` are the usual ones, with all {rank} "
                    f"outcome proxies instrumented. If there are {rank}, measured too weakly "
                    "to see",
                )
            ]
            * (used < rank),
            *said.verdict,
        ),
        assumptions=(
            f"There is no hidden confounder beyond the {used:,} that both sets of proxies measure.",
            f"Given those, the treatment and the covariates, the outcome has no link to "
            f"{named(near)}.",
            f"Given those and the covariates, neither the treatment nor its proxies have a link to "
            f"{named(far)}.",
            "The outcome and its proxies are linear in the confounders, and the effect is the same "
            "for everyone.",
        ),
        checks=tuple(_checks(fits[used])),
        advice=(
            f"The proxies show only {counted(used, 'confounder')}. With `rank={used}` the spare "
            "outcome proxies add precision instead of error.",
        )
        * (used < rank),
        tables=(
            Table(name="effects", title="Effect", frame=effects, caption=caption, in_summary=True),
            Table(name="by_rank", title="By rank", frame=by_rank, caption=meaning),
            *said.tables,
        ),
        charts=(forest_chart(effects, 1.0, "Effect", caption),),
    )
    return ProximalResult(page=page, rank=used)


def _verdict(found: pd.Series, fit: ProxyFit, suffices: float, rank: int) -> list[str]:
    if fit.agreement <= REFUTED:
        return [
            f"The effect is not identified: the treatment proxies contradict each other "
            f"({p_value(fit.agreement)}). One of them affects the outcome, or a confounder has no "
            "outcome proxy."
        ]
    if suffices <= REFUTED:
        return [
            f"The effect is not identified: the outcome proxies show more than "
            f"{counted(rank, 'confounder')} ({p_value(suffices)}), or the treatment affects one."
        ]
    sentences = [effect_sentence(found[["estimate", "low", "high"]], "With these proxies")]
    if not fit.is_strong:
        sentences.append(
            "The proxies are weak, so the estimate and `se` are unreliable. The interval is "
            "widened to hold regardless."
        )
    return sentences


def _checks(fit: ProxyFit) -> list[str]:
    sentences = [
        f"As instruments for the outcome proxies, the treatment proxies are "
        f"{'strong' if fit.is_strong else 'weak'} (F = {fit.strength:,.1f})."
    ]
    if not fit.surplus:
        return [
            *sentences,
            flagged("With no treatment proxy to spare, the data cannot test any of them."),
        ]
    finding = "agree" if fit.agreement > 0.05 else "disagree, so one may be invalid"
    sentence = f"The treatment proxies {finding} ({p_value(fit.agreement)})."
    return [*sentences, flagged(sentence, REFUTED < fit.agreement <= 0.05)]
