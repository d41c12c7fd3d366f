"""Regress the one outcome, in its family, on any columns and the covariates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from deconfounder.analyses.shared.least_squares import checked_regression, independent_residuals
from deconfounder.core.arrays import Floats, Ints, cluster_sums, squared_norms
from deconfounder.core.linear.projection import Projection, unit_columns
from deconfounder.core.linear.regression import Regression
from deconfounder.data.covariates import indicators
from deconfounder.data.names import Name
from deconfounder.data.study import Study
from deconfounder.errors import InputError
from deconfounder.outcomes.families import Family, working_regression
from deconfounder.wording import listed


@dataclass(frozen=True, kw_only=True, eq=False)
class OutcomeRegression:
    regression: Regression
    projection: Projection  # with the weights that the family gives the rows
    regressors: Floats  # after that projection
    latent_sd: float  # of the residual, on the link scale
    latent_variance_se: float
    predictor: Floats  # fitted values on the link scale, or for a real outcome the outcome itself

    def free_of_regressors(self, columns: Floats) -> Floats:
        rest = self.projection.residuals(columns)
        return rest - self.regressors @ (self.regression.influence.T @ rest)

    def scores(self, clusters: Ints | None) -> Floats:
        scores = self.regression.influence * self.regression.residuals
        return cluster_sums(scores, clusters)


def require_family(study: Study, family: Family) -> None:
    if family == "gaussian":
        return
    y, name = study.values["outcome"][:, 0], study.names["outcome"][0]
    wrong = y[(y < 0) | (y % 1 != 0) | ((y > 1) & (family != "poisson"))]
    if len(wrong):
        need = "counts" if family == "poisson" else "0 and 1"
        raise InputError(
            f"The {family} family needs {need}, but {name!r} holds {listed(np.unique(wrong), 3)} "
            f"({len(wrong):,} rows)."
        )


def regress_outcome(
    study: Study,
    family: Family,
    regressors: Floats,
    names: Sequence[Name],
    projection: Projection | None = None,
) -> OutcomeRegression:
    """``projection`` holds what is adjusted for; by default the study's covariates."""
    projection = projection or study.projection
    residuals = independent_residuals(study, projection, regressors, names)
    y, outcome = study.values["outcome"], study.names["outcome"]
    if family == "gaussian":
        regression = checked_regression(residuals, y, outcome, projection, study.clusters)
        if study.stream:
            regression = replace(regression, slopes=study.stream.slopes(names, outcome))
        sd = float(regression.slopes.residual_sd[0])
        return OutcomeRegression(
            regression=regression,
            projection=projection,
            regressors=residuals,
            latent_sd=sd,
            latent_variance_se=0.0,
            predictor=y[:, 0],
        )

    design = np.hstack(
        [regressors, projection.dense[:, projection.kept], *indicators(projection.groupings)]
    )
    working = working_regression(family, design, y[:, 0], projection.weights)
    projection = Projection(projection.dense, projection.groupings, working.weights)
    residuals = projection.residuals(regressors)
    # Where a column predicts the outcome perfectly, its rows lose all their weight.
    information = squared_norms(residuals.T) / regressors.var(axis=0)
    if not working.converged or information.min() < 1e-4:
        culprit = names[int(information.argmin())]
        if information.max() < 1e-4:
            # No row has weight left, so the column to blame is the one that the fit follows.
            columns = np.hstack([regressors, study.covariates.dense])
            centred = columns - columns.mean(axis=0)
            match = working.predictor @ unit_columns(centred, np.linalg.norm(centred, axis=0))
            culprit = [*names, *study.covariates.column_names][int(np.abs(match).argmax())]
        raise InputError(
            f"{culprit!r}, alone or with other columns, predicts "
            f"{outcome[0]!r} perfectly in some rows, so its effect is infinite on this scale. "
            "Leave it out, or use the gaussian family."
        )
    regression = checked_regression(
        residuals, working.response[:, None], outcome, projection, study.clusters
    )
    slopes = regression.slopes
    if family != "poisson":
        slopes = replace(slopes, classical=slopes.classical / slopes.residual_sd)
    return OutcomeRegression(
        regression=replace(regression, slopes=slopes),
        projection=projection,
        regressors=residuals,
        latent_sd=working.latent_sd,
        latent_variance_se=working.latent_variance_se,
        predictor=working.predictor,
    )
