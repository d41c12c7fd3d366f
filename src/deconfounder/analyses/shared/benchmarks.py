"""Measured covariates as yardsticks for the confounders that were not measured."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from deconfounder.analyses.shared.least_squares import labels
from deconfounder.checks.held_out import stable_order
from deconfounder.core.arrays import Floats, Ints
from deconfounder.core.bias.strength import r2_to_odds, squared_radius
from deconfounder.core.linear.glm import fit_glm
from deconfounder.data.names import Name, as_names, expand
from deconfounder.data.study import Study
from deconfounder.present.parts import Table

_MOST_LOGISTIC_ROWS = 20_000
_MOST_LOGISTIC_COLUMNS = 60


def prevalence_of(study: Study) -> float | None:
    """The treated share, if the treatment has two values."""
    if study.stream:
        return study.stream.prevalence
    treatment = study.values["treatment"][:, 0]
    treated = treatment == treatment.max()
    if not np.all(treated | (treatment == treatment.min())):
        return None
    return float(np.average(treated, weights=study.weights))


def bare_name(term: Name) -> Name:
    """``site``, for ``C(site)``."""
    return re.sub(r"^C\(\s*`?([^`(),]+?)`?\s*\)$", r"\1", term) if isinstance(term, str) else term


def benchmark_terms(benchmark: object, terms: Sequence[Name]) -> list[Name]:
    """The covariates that were asked for. A category may be named as the formula wrote it."""
    asked = [name if name in terms else bare_name(name) for name in as_names(benchmark)]
    return expand(asked, terms, "covariate")


def benchmark_groups(terms: Sequence[Name], benchmark: object) -> dict[Name, list[Name]]:
    """Each covariate alone, and then the group that was asked for."""
    groups = {term: [term] for term in terms}
    if members := benchmark_terms(benchmark, terms):
        groups[group_name(members)] = members
    return groups


def group_name(members: Sequence[Name]) -> Name:
    return members[0] if len(members) == 1 else " + ".join(sorted(map(str, members)))


def partial_r2(full: Floats, reduced: Floats) -> tuple[float, float]:
    """With the treatment, and with the outcome given the treatment.

    Takes the residual cross-products of both (or of the treatment alone), with and without the
    covariate.
    """

    def given_treatment(products: Floats) -> float:
        return products[-1, -1] - products[0, -1] ** 2 / products[0, 0]

    with_outcome = 1 - given_treatment(full) / given_treatment(reduced) if len(full) > 1 else 0.0
    return max(1 - full[0, 0] / reduced[0, 0], 0.0), max(with_outcome, 0.0)


def benchmark_frame(
    shares: dict[Name, tuple[float, float]], prevalence: float | None
) -> pd.DataFrame:
    with_treatment, with_outcome = np.reshape(list(shares.values()), (-1, 2)).T
    r2 = np.minimum(squared_radius(with_treatment), 1.0)
    odds = {} if prevalence is None else {"odds": r2_to_odds(r2, prevalence)}
    columns = {"r2": r2, **odds, "partial_r2": with_treatment, "partial_r2_outcome": with_outcome}
    return pd.DataFrame(columns, index=labels(list(shares), "covariate"))


def measure_benchmarks(
    study: Study, benchmark: object, outcome: Floats | None = None
) -> tuple[pd.DataFrame, float]:
    """The benchmark table, and the strongest single covariate beyond what chance gives it."""
    terms = study.covariates.terms
    groups = benchmark_groups(list(terms), benchmark)
    subsets = [
        (
            np.concatenate([terms[m][0] for m in members]),
            np.concatenate([terms[m][1] for m in members]),
        )
        for members in groups.values()
    ]
    values = np.hstack([study.values["treatment"], *([] if outcome is None else [outcome])])
    residuals = study.projection.residuals(values)
    full = residuals.T @ residuals
    gains = study.projection.gains(values, subsets)
    prevalence = prevalence_of(study)
    frame = benchmark_frame(
        {g: partial_r2(full, full + gain) for g, gain in zip(groups, gains, strict=True)},
        prevalence,
    )
    if outcome is None:
        frame = frame.drop(columns="partial_r2_outcome")
    if prevalence is not None and (observed := _observed_odds(study, [s[0] for s in subsets])):
        frame["odds_observed"] = observed
    widths = [
        len(dense) + sum(study.covariates.groupings[g].max() for g in absorbed)
        for dense, absorbed in terms.values()
    ]
    return frame, strongest_covariate(frame, widths, study.n_represented - study.projection.rank)


def strongest_covariate(frame: pd.DataFrame, widths: Sequence[int], df: float) -> float:
    """Every further column of a covariate explains 1 / df by chance alone, which is not counted."""
    chance = np.maximum(np.array(widths) - 1, 0) / df
    beyond = (squared_radius(frame["partial_r2"].to_numpy()[: len(widths)]) - chance) / (1 + chance)
    return float(beyond.max(initial=0.0))


def _observed_odds(study: Study, subsets: list[Ints]) -> list[float]:
    """How far leaving each covariate out of a logistic model moves the odds, for 95% of rows."""
    kept = study.projection.kept
    if study.covariates.groupings or not 0 < len(kept) <= _MOST_LOGISTIC_COLUMNS:
        return []
    both = np.hstack([study.values["treatment"], study.covariates.dense[:, kept]])
    both = (both - both.mean(axis=0)) / both.std(axis=0)
    rows = stable_order(both, 0)[:_MOST_LOGISTIC_ROWS]
    treated, design = (both[rows, 0] > 0).astype(float), both[rows]
    design[:, 0] = 1
    weights = None if study.weights is None else study.weights[rows]

    def log_odds(left_out: Ints) -> Floats:
        # The faint penalty keeps the fit finite when a covariate separates the groups.
        columns = np.append(True, ~np.isin(kept, left_out))
        return fit_glm(design[:, columns], treated, "logit", weights=weights, ridge=0.01).predictor

    full = log_odds(kept[:0])
    return [float(np.exp(min(np.quantile(np.abs(full - log_odds(s)), 0.95), 700))) for s in subsets]


def benchmark_table(frame: pd.DataFrame) -> Table:
    caption = "`r2` is the strength of a confounder that is as strong as the covariate"
    caption += (
        ", and `odds` the same as a factor on the odds of treatment." if "odds" in frame else "."
    )
    if "odds_observed" in frame:
        caption += (
            " `odds_observed` is how far leaving the covariate out of a logistic model moves the "
            "odds, for 95% of rows."
        )
    return Table(
        name="benchmarks", title="Measured covariates as benchmarks", frame=frame, caption=caption
    )
