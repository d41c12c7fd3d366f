"""Scores of the confounder from the controls: two independent ones, or the thesis's one."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.confounding.naive import labels, residual_sample
from deconfounder.controls.outcomes.reading import recoded
from deconfounder.controls.outcomes.shares import LogFactors, follow_totals, is_log, log_factors
from deconfounder.controls.outcomes.split_controls import TwoGroups
from deconfounder.data.arguments import rank_or_auto
from deconfounder.data.matrices import already_screened
from deconfounder.data.study import Study
from deconfounder.errors import InputError
from deconfounder.factors.catalogue import build, is_linear, noise_of
from deconfounder.factors.linear.fit import Factors, largest_rank
from deconfounder.factors.linear.halves import best_halves
from deconfounder.factors.linear.rows import infer_latent
from deconfounder.factors.linear.structure import MOST_SEARCHED_RANK, LinearStructure, RankChoice
from deconfounder.factors.traits import traits_of
from deconfounder.numerics.arrays import Floats, Ints, squared_norms
from deconfounder.numerics.components import leading_components
from deconfounder.numerics.projection import COLLINEAR
from deconfounder.numerics.two_stage import WEAK
from deconfounder.report.progress import announce
from deconfounder.wording import counted

# Half of so few controls may not show a factor by itself.
_MOST_ALWAYS_TOGETHER = 30


@dataclass(frozen=True, kw_only=True, eq=False)
class FactorScores:
    scores: list[Floats]  # standardised: one from each half, or one from everything
    parts: list[Ints]  # the columns behind each
    fitted: int  # how many of their weights were fitted with both halves in view
    rank: int
    is_incomplete: bool  # the controls show more factors than can be used
    choice: RankChoice | None  # of the linear model, whichever one gave the scores
    recoded: dict[int, int] = field(default_factory=dict)  # controls, and those that they recode
    log: LogFactors | None = None  # if the controls are read as shares


def _standardised(scores: Floats, most: int) -> Floats:
    """Shares that sum to one lose a direction here."""
    return leading_components(scores - scores.mean(axis=0), most) * np.sqrt(len(scores))


def _linear_scores(study: Study, rows: Floats, fit: Factors) -> Floats:
    return infer_latent(rows, fit)[0] / study.projection.root_weights[:, None]


def _strength(study: Study, scores: list[Floats], fitted: int) -> float:
    """About the first-stage F that the halves will have among the untreated."""
    first, second = (np.linalg.qr(z - z.mean(axis=0))[0] for z in scores)
    shared = np.linalg.svd(first.T @ second, compute_uv=False)[-1] ** 2
    untreated = np.sum(study.values["treatment"] == study.values["treatment"].min())
    return float(untreated * shared / max(1 - shared, 1e-12) - 2 * fitted) / first.shape[1]


def _linear_halves(
    study: Study, structure: LinearStructure, parts: list[Ints], count: int
) -> tuple[list[Floats], int]:
    """Scores from one fit of all controls, and how many weights that fit chose.

    One fit finds the factors best, but makes the halves agree by chance, and with hundreds of
    controls the allowance for that drowns real factors. Each half is then fitted alone.
    """
    mode, sample, size = structure.mode(count), structure.sample, structure.size - 1
    together = []
    for part in parts:
        own = Factors(loadings=mode.loadings[part], noise=mode.noise[part])
        together.append(_linear_scores(study, sample.rows[:, part], own))
    if len(parts) == 1 or size <= _MOST_ALWAYS_TOGETHER or count > largest_rank(size // 2):
        return together, size
    if (strength := _strength(study, together, size)) >= WEAK:
        return together, size
    apart = []
    for part in parts:
        half = replace(sample, rows=sample.rows[:, part])
        fit = half.fit(count, structure.noise, tolerance=1e-4 * len(part))
        apart.append(_linear_scores(study, half.rows, fit))
    return (apart, 0) if _strength(study, apart, 0) > max(strength, 0) else (together, size)


def share_scores(study: Study, rows: TwoGroups, rank: Any, is_asked: bool) -> FactorScores | None:
    """Unless they were asked for, None where a linear model suits the controls better."""
    controls = study.values["controls"]
    # Each factor takes a slope in the outcome's regression among the untreated.
    most = min(MOST_SEARCHED_RANK, controls.shape[1] // 4, int(np.sum(~rows.target)) // 10)
    if not (most and is_log(controls)):
        if is_asked:
            raise InputError(
                "`model='shares'` needs a sparse log: over 30 controls that are mostly zero and "
                "never negative, two or more entries in 95% of the rows, and 10 untreated rows."
            )
        return None
    if not is_asked and rank != "auto" and rank not in range(1, most + 1):
        return None
    reason = f"{counted(controls.shape[1], 'control')} and {np.sum(~rows.target):,} untreated rows"
    if (given := rank_or_auto(rank, most, reason)) == 0:
        raise InputError("`rank` must be at least 1, or nothing is adjusted.")
    announce("Finding the log's factors")
    log = log_factors(controls, given, most)
    if not is_asked and (not log.found or follow_totals(rows, log, study.clusters)):
        return None
    return FactorScores(
        scores=[log.scores],
        parts=[np.arange(controls.shape[1])],
        fitted=0,
        rank=log.rank,
        is_incomplete=not log.found,
        choice=None,
        log=log,
    )


def factor_scores(study: Study, model: Any, rank: Any, published: bool, seed: int) -> FactorScores:
    controls, size = study.values["controls"], len(study.names["controls"])
    # The thesis fits the outcome with the controls. We fit the treatment with them, so that a weak
    # factor which the groups differ on is found. It takes no part in the scores.
    values = np.hstack([controls, study.values["outcome" if published else "treatment"]])
    rows, df = study.projection.residuals(values), study.n_rows - study.projection.rank
    sd = np.sqrt(squared_norms(rows.T) / df)
    if (explained := sd[:size] < COLLINEAR * controls.std(axis=0)).any():
        raise InputError(
            f"Control {study.names['controls'][int(explained.argmax())]!r} is determined by the "
            "covariates. Leave it out."
        )
    rows /= sd
    structure = LinearStructure(
        residual_sample(study, rows, df), study.clusters, seed, noise_of(model)
    )
    spare = int(traits_of(model).sums_to_one)
    largest = min(structure.largest, size if published else size // 2)
    given = rank_or_auto(
        rank, largest + spare, f"{counted(size, 'control')} and {counted(study.n_rows, 'row')}"
    )
    if given is not None and given <= spare:
        raise InputError(f"`rank` must be at least {spare + 1}, or nothing is adjusted.")
    choice = structure.chosen() if given is None else structure.given(given - spare)
    # Here a needless factor is a useless instrument, so each must be needed.
    while (
        given is None
        and choice.rank > 1
        and (left := structure.dependence(choice.rank - 1))
        and left.p > 0.02
    ):
        choice = replace(choice, rank=choice.rank - 1, dependence=left, raised=False)
    # With no factor found, one is kept, and its weakness then widens the interval.
    count = max(min(choice.rank, largest), 1)
    mode = structure.mode(count)
    signal = (mode.loadings / np.sqrt(mode.noise)[:, None])[:size]
    parts = [np.arange(size + 1)] if published else best_halves(signal, seed)
    if is_linear(model):
        scores, fitted = _linear_halves(study, structure, parts, count)
    else:
        settings = build(model, count + spare, seed) if isinstance(model, type) else model
        announce(f"Fitting the {type(settings).__name__}")
        table = pd.DataFrame(
            values, columns=labels([*study.names["controls"], *study.names["outcome"]], "control")
        )
        with already_screened():
            scores = [
                settings.fit(table.iloc[:, part]).infer(table.iloc[:, part]).mean for part in parts
            ]
        fitted = 0
    scores = [_standardised(z, count) for z in scores]
    width = min(z.shape[1] for z in scores)
    return FactorScores(
        scores=[z[:, :width] for z in scores],
        parts=parts,
        fitted=fitted,
        rank=count + spare,
        is_incomplete=is_linear(model)
        and (choice.rank > largest or (given is None and choice.incomplete and count == largest)),
        choice=choice,
        recoded=recoded(controls),
    )
