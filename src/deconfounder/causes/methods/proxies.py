"""Some causes as proxies for the confounding of the others (thesis theorem 5.1.1).

Nulls are the treatment proxies. The other causes form two groups, each of which is the outcome
proxy for the other's effects.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from deconfounder.causes.confounding import Confounding
from deconfounder.causes.methods.alternative import Alternative, Problem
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
from deconfounder.numerics.two_stage import REFUTED, Proxies, ProxyFit
from deconfounder.wording import counted, listed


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


Flaw = Literal["too_few", "irrelevant", "contradictory", "weak"]


@dataclass(frozen=True, kw_only=True, eq=False)
class ProxyGroup:
    """Some causes, with the others as their proxies."""

    causes: Ints
    proxies: Ints
    rank: int
    width: int  # the independent directions among the proxies
    fit: ProxyFit | None

    @property
    def tests(self) -> tuple[float, float]:
        """The first-stage F, and the p-value of the nulls' agreement."""
        return (self.fit.strength, self.fit.agreement) if self.fit else (np.nan, np.nan)

    def flaw(self, n_nulls: int) -> Flaw | None:
        """Why the fit cannot be trusted, if it cannot."""
        if self.rank > min(n_nulls, self.width):
            return "too_few"
        if not self.fit:
            return "irrelevant"
        if self.fit.agreement <= REFUTED:
            return "contradictory"
        return None if self.fit.is_strong else "weak"


@dataclass(frozen=True, kw_only=True, eq=False)
class ProxyEstimates:
    alternative: Alternative
    nulls: list[Name]  # the causes and functions that served as instruments
    in_function: Ints  # the causes that only a null function uses
    groups: list[ProxyGroup]


@dataclass(frozen=True, kw_only=True)
class CausesAsProxies:
    null_function: list[Name]
    proxy_causes: list[Name]

    def estimate(self, problem: Problem) -> ProxyEstimates:
        study, errors = problem.study, problem.asked_errors
        names, projection = study.names["causes"], study.projection
        nulls = positions(problem.null_causes, names, "cause")
        made, titles, in_nulls = _null_columns(study, nulls, self.null_function)
        halves = _groups(names, in_nulls, self.proxy_causes, problem.confounding, problem.seed)
        instruments = independent_residuals(study, projection, made, titles)
        causes, outcome = (projection.residuals(study.values[r]) for r in ("causes", "outcome"))

        estimate, se, df = np.zeros(len(names)), np.zeros(len(names)), np.full(len(names), np.inf)
        in_function, groups = np.setdiff1d(in_nulls, nulls), []
        unidentified = np.isin(np.arange(len(names)), in_function)
        count = study.n_rows if study.clusters is None else study.clusters.max() + 1
        scores = np.zeros((count, len(names)))
        for own, others in (halves, halves[::-1]):
            proxies = Proxies(
                outcome, causes[:, own], instruments, causes[:, others], projection, study.clusters
            )
            rank = max(problem.confounding.loadings.shape[2], proxies.shown, 1)
            has_enough = rank <= min(len(titles), proxies.variates.shape[1])
            fit = proxies.fit(rank, errors != "classical") if has_enough else None
            groups.append(
                ProxyGroup(
                    causes=own, proxies=others, rank=rank, width=proxies.variates.shape[1], fit=fit
                )
            )
            if fit and not groups[-1].flaw(len(titles)):
                index = labels([names[at] for at in own], "cause")
                chosen = choose_errors(study, fit.slopes, errors, index)
                estimate[own], se[own], df[own] = fit.slopes.estimate, chosen.se, chosen.df
                scores[:, own] = fit.scores
            else:
                unidentified[own] = True

        root = root_of_correlation(correlation_of(scores), estimate / (se + 1e-300))
        normal = (
            np.random.default_rng([problem.seed, 18]).standard_normal((2000, len(names))) @ root
        )
        draws = estimate + stdtrit(df, ndtr(np.vstack([normal, -normal]))) * se
        return ProxyEstimates(
            alternative=Alternative(
                estimate=estimate, draws=draws[None], unidentified=unidentified
            ),
            nulls=titles,
            in_function=in_function,
            groups=groups,
        )
