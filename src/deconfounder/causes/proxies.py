"""Some causes as proxies for the confounding of the others (thesis theorem 5.1.1).

Nulls are the treatment proxies. The other causes form two groups, each of which is the outcome
proxy for the other's effects.
"""

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from deconfounder.causes.alternative import Alternative
from deconfounder.causes.confounding import Confounding
from deconfounder.confounding.evidence import root_of_correlation
from deconfounder.confounding.naive import choose_errors, independent_residuals, labels
from deconfounder.confounding.tables import positions
from deconfounder.data import covariates as terms
from deconfounder.data.names import Name
from deconfounder.data.study import Study
from deconfounder.errors import InputError
from deconfounder.factors.linear.halves import best_halves
from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.numerics.projection import correlation_of
from deconfounder.numerics.regression import Errors
from deconfounder.numerics.two_stage import REFUTED, Proxies, ProxyFit
from deconfounder.report.page import Page, Table, flagged
from deconfounder.wording import counted, listed, named, p_value


def _null_columns(
    study: Study, nulls: Ints, functions: list[Name]
) -> tuple[Floats, list[Name], Ints]:
    """The instruments, their names, and the causes that they are made of."""
    names, causes = study.names["causes"], study.values["causes"]
    wanted = terms.request(functions, names)
    if wanted.plain or wanted.categorical:
        raise InputError(
            f"`null_function` has {listed(wanted.plain + wanted.categorical)} as a term of its "
            "own. Write a function as in I(a - b), and give single causes as `null_causes`."
        )
    inputs = positions(wanted.inputs, names, "cause")
    frame = pd.DataFrame(causes[:, inputs], columns=labels([names[at] for at in inputs], "cause"))
    made = terms.Encoder(frame, wanted).encode(np.arange(study.n_rows))
    titles = [*(names[at] for at in nulls), *made.column_names]
    if not titles:
        raise InputError(
            "The proxies method needs something with no effect on the outcome: give "
            "`null_causes` or `null_function`."
        )
    return np.hstack([causes[:, nulls], made.dense]), titles, np.union1d(nulls, inputs)


def _groups(
    names: list[Name], in_nulls: Ints, given: list[Name], confounding: Confounding, seed: int
) -> list[Ints]:
    free, chosen = np.setdiff1d(np.arange(len(names)), in_nulls), positions(given, names, "cause")
    if len(both := np.intersect1d(chosen, in_nulls)):
        raise InputError(
            f"{listed(names[at] for at in both)} cannot be both a proxy and in a null."
        )
    if len(free) <= max(len(chosen), 1):
        raise InputError(
            f"Of {counted(len(names), 'cause')}, the nulls leave {len(free):,}, which is too few "
            "for some to be proxies of the others."
        )
    if len(chosen):
        return [np.setdiff1d(free, chosen), np.sort(chosen)]
    relative = confounding.loadings.mean(axis=0) * np.sqrt(confounding.noise)[:, None]
    relative = relative if relative.size else np.ones((len(names), 1))
    return [np.sort(free[half]) for half in best_halves(relative[free], seed)]


def _fit(proxies: Proxies, rank: int, robust: bool) -> tuple[ProxyFit | None, str]:
    """The fit, if there is one, and why it cannot be trusted, if it cannot."""
    rank = max(rank, proxies.shown, 1)
    n_nulls, n_proxies = proxies.instruments.shape[1], proxies.variates.shape[1]
    if rank > min(n_nulls, n_proxies):
        return None, (
            f"{counted(rank, 'factor')} need as many nulls and as many proxy causes, and there are "
            f"{n_nulls:,} and {n_proxies:,}"
        )
    if not (fit := proxies.fit(rank, robust)):
        return None, "the nulls say nothing of the proxy causes"
    if fit.agreement <= REFUTED:
        return fit, f"the nulls contradict each other ({p_value(fit.agreement)})"
    return fit, "" if fit.is_strong else f"the nulls are weak instruments (F = {fit.strength:.1f})"


def proxy_estimates(
    study: Study,
    confounding: Confounding,
    null_causes: list[Name],
    null_function: list[Name],
    proxy_causes: list[Name],
    errors: Errors,
    seed: int,
) -> tuple[Alternative, Page]:
    names, projection = study.names["causes"], study.projection
    nulls = positions(null_causes, names, "cause")
    made, titles, in_nulls = _null_columns(study, nulls, null_function)
    groups = _groups(names, in_nulls, proxy_causes, confounding, seed)
    instruments = independent_residuals(study, projection, made, titles)
    causes, outcome = (projection.residuals(study.values[r]) for r in ("causes", "outcome"))
    estimate, se, df = np.zeros(len(names)), np.zeros(len(names)), np.full(len(names), np.inf)
    unsure = np.isin(np.arange(len(names)), np.setdiff1d(in_nulls, nulls))
    checks = [
        f"The null function uses {named(names[at] for at in np.flatnonzero(unsure))}, whose "
        "intervals are therefore the bounds."
    ] * bool(unsure.any())
    scores = np.zeros(
        (study.n_rows if study.clusters is None else study.clusters.max() + 1, len(names))
    )
    rows = []
    for own, others in (groups, groups[::-1]):
        proxies = Proxies(
            outcome, causes[:, own], instruments, causes[:, others], projection, study.clusters
        )
        fit, doubt = _fit(proxies, confounding.loadings.shape[2], errors != "classical")
        index, standing_in = (
            labels([names[at] for at in own], "cause"),
            named(names[at] for at in others),
        )
        if fit and not doubt:
            chosen = choose_errors(study, fit.slopes, errors, index)
            estimate[own], se[own], df[own] = fit.slopes.estimate, chosen.se, chosen.df
            scores[:, own] = fit.scores
            checks.append(
                f"As instruments for {standing_in}, the nulls are strong (F = {fit.strength:,.1f})."
            )
        else:
            unsure[own] = True
            checks.append(
                flagged(f"For {named(index)}, {doubt}. Their intervals are therefore the bounds.")
            )
        tests = (fit.strength, fit.agreement) if fit else (np.nan, np.nan)
        rows.append((named(index), standing_in, *tests))

    root = root_of_correlation(correlation_of(scores), estimate / (se + 1e-300))
    normal = np.random.default_rng([seed, 18]).standard_normal((2000, len(names))) @ root
    t_values = stdtrit(df, ndtr(np.vstack([normal, -normal])))
    frame = pd.DataFrame(rows, columns=["effects_of", "proxies", "strength", "p_agree"])
    premise = (
        f"the outcome has no link to {named(titles)} given the confounders and the causes outside "
        "the nulls, and those causes and the outcome are linear in the confounders"
    )
    table = Table(
        name="proxies",
        title="Causes as proxies",
        frame=frame.set_index("effects_of"),
        caption="`strength` is the first-stage F, and `p_agree` tests any surplus nulls.",
    )
    alternative = Alternative(
        estimate=estimate, draws=(estimate + t_values * se)[None], premise=premise, unsure=unsure
    )
    return alternative, Page(checks=tuple(checks), tables=(table,))
