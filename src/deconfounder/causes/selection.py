"""Rows without an outcome (thesis section 5.2.3).

They join the fit of the factor model, and they are part of the population that is averaged over.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc, expit, log_expit, logit

from deconfounder.causes.confounding import Confounding, Substitute
from deconfounder.causes.nonlinear import mirrored
from deconfounder.data.study import Study
from deconfounder.factors import Latent
from deconfounder.numerics.arrays import Bools, Floats, Ints, matrix_power
from deconfounder.numerics.components import leading_components
from deconfounder.numerics.glm import fit_glm
from deconfounder.wording import named

OUTCOME_ROLES = ("outcome", "replicates", "other_outcomes")
# No row stands for more than this many times the average number of others.
_HEAVIEST = 20
_FEWEST_ABSENT = 10


@dataclass(frozen=True, kw_only=True, eq=False)
class Selection:
    all_rows: Study
    seen: Bools  # the rows that have an outcome
    study: Study  # those rows, weighted to stand for everyone if they differ
    chances: Floats | None = None  # of an outcome, if enough rows lack one to tell
    p: float = 1.0  # of the chances' being all the same
    is_weighted: bool = False

    @property
    def differs(self) -> bool:
        return self.p <= 0.01

    @property
    def least_chance(self) -> float:
        return 0.0 if self.chances is None else self.chances.mean() / _HEAVIEST


def _rate_of_others(seen: Bools, groups: Ints) -> Floats:
    """The log odds of selection in the rest of each row's group, pulled towards the overall."""
    hits, sizes = np.bincount(groups, seen)[groups] - seen, np.bincount(groups)[groups] - 1
    return logit((hits + 2 * seen.mean()) / (sizes + 2))


def _chances(all_rows: Study, seen: Bools) -> tuple[Floats, float]:
    """Each row's chance of an outcome, and the p-value of its being the same for all."""
    projection, covariates = all_rows.projection, all_rows.covariates
    weights, rarer = projection.root_weights**2, min(seen.sum(), (~seen).sum())
    causes = projection.residuals(all_rows.values["causes"]) / projection.root_weights[:, None]
    design = np.column_stack(
        [
            leading_components(causes, int(np.clip(rarer // 20, 3, 50))),
            covariates.dense[:, projection.kept],
            *(_rate_of_others(seen, groups) for groups in covariates.groupings),
        ]
    )
    design = (design - design.mean(axis=0)) / np.maximum(design.std(axis=0), 1e-12)
    design = np.column_stack([np.ones(len(seen)), design])
    # The faint penalty keeps the fit finite where a column decides selection.
    ridge = 0.1 * (np.arange(design.shape[1]) > 0)
    odds = fit_glm(design, 1.0 * seen, "logit", weights=weights, ridge=ridge).predictor
    sign, overall = 2.0 * seen - 1, logit(np.average(seen, weights=weights))
    gain = weights @ (log_expit(sign * odds) - log_expit(sign * overall)) / np.mean(weights**2)
    return expit(odds), float(chdtrc(design.shape[1] - 1, max(2 * gain, 0)))


def select(all_rows: Study, constant_effects: bool) -> Selection:
    roles = [role for role in OUTCOME_ROLES if role in all_rows.values]
    absent = np.isnan(np.hstack([all_rows.values[role] for role in roles]))
    if (seen := ~absent.any(axis=1)).all():
        return Selection(all_rows=all_rows, seen=seen, study=all_rows)
    columns = [name for role in roles for name in all_rows.names[role]]
    counts = [f"{name} ({n:,})" for name, n in zip(columns, absent.sum(axis=0), strict=True) if n]
    note = (
        f"{(~seen).sum():,} of {len(seen):,} rows were left out of the outcome's regression for "
        f"lack of {named(counts)}."
    )
    found = Selection(all_rows=all_rows, seen=seen, study=all_rows)
    weights = None
    if (~seen).sum() >= _FEWEST_ABSENT:
        chances, p = _chances(all_rows, seen)
        found = replace(found, chances=chances, p=p)
        if found.differs and not constant_effects:
            weights = 1 / np.maximum(chances[seen], found.least_chance)
    study = all_rows.take(seen, weights)
    study = replace(study, notes=[*study.notes, note])
    return replace(found, study=study, is_weighted=weights is not None)


@dataclass(frozen=True, eq=False)
class _SomeRows:
    whole: Latent
    rows: Bools

    @property
    def mean(self) -> Floats:
        return self.whole.mean[self.rows]

    @property
    def mean_covariance(self) -> Floats:
        return self.whole.mean_covariance

    def draw(self, rng: np.random.Generator) -> Floats:
        return self.whole.draw(rng)[self.rows]


def _on_rows(substitute: Substitute, seen: Bools) -> Substitute:
    def reconstruct(some: Floats) -> Floats:
        latent = substitute.posterior.mean.copy()
        latent[seen] = some
        return substitute.reconstruct(latent)[seen]

    return replace(
        substitute, posterior=_SomeRows(substitute.posterior, seen), reconstruct=reconstruct
    )


def factor_axes(loadings: Floats, noise: Floats) -> Floats:
    """An orthonormal basis of L, for causes in units of their own noise."""
    left, _, right = np.linalg.svd(
        loadings.mean(axis=0) * np.sqrt(noise)[:, None], full_matrices=False
    )
    return left @ right


def covariance_along(study: Study, directions: Floats) -> Floats:
    """Of combinations of the causes, given the covariates."""
    rows = study.projection.residuals(study.values["causes"] @ directions)
    return rows.T @ rows / (study.n_rows - study.projection.rank)


def _widened(loadings: Floats, selection: Selection, noise: Floats, spread: Floats) -> Floats:
    """``L L' = inv(Psi) - inv(Sigma)``, so L grows where selection spreads the confounders out.

    Where it narrows them, everyone's L is kept: selection on the causes would look the same.
    """
    if not loadings.size:
        return loadings
    directions = factor_axes(loadings, noise) / (spread * np.sqrt(noise))[:, None]
    before, after = (
        matrix_power(covariance_along(study, directions), -1)
        for study in (selection.all_rows, selection.study)
    )
    values, axes = np.linalg.eigh(before - after)
    own = (loadings.mT @ (loadings * noise[:, None])).mean(axis=0)
    grown = own + (axes * np.maximum(values, 0)) @ axes.T
    return loadings @ matrix_power(own, -0.5) @ matrix_power(grown, 0.5)


def among_selected(confounding: Confounding, selection: Selection, spread: Floats) -> Confounding:
    """What the model of everyone's causes implies for the regression on the selected rows."""
    if (seen := selection.seen).all():
        return confounding
    curves, study = [curve[seen] for curve in confounding.curves], selection.study
    if curves:
        solver = np.linalg.pinv(study.projection.residuals(study.values["causes"]) / spread)
        loadings = mirrored([solver @ study.projection.residuals(curve) for curve in curves])
    else:
        loadings = _widened(confounding.loadings, selection, confounding.noise, spread)
    bounding, substitute = confounding.bounding, confounding.substitute
    return replace(
        confounding,
        loadings=loadings,
        bounding=None
        if bounding is None
        else _widened(bounding, selection, confounding.noise, spread),
        curves=curves,
        substitute=substitute and _on_rows(substitute, seen),
    )
