"""From the rows to the evidence on ``naive`` and ``L``."""

import numpy as np

from deconfounder.analyses.many_causes.fit import CausesFit
from deconfounder.analyses.many_causes.linear import linear_confounding
from deconfounder.analyses.shared.least_squares import (
    checked_regression,
    choose_errors,
    correlation_of,
    independent_residuals,
    labels,
    residual_sample,
)
from deconfounder.checks.structure import LinearStructure
from deconfounder.core.arrays import squared_norms, summing_matrix
from deconfounder.core.blocks import blas_for
from deconfounder.core.evidence import Evidence
from deconfounder.core.regression import Errors
from deconfounder.data.arguments import one_of, rank_or_auto
from deconfounder.data.study import Study
from deconfounder.present.parts import Page
from deconfounder.wording import counted


def fit_causes(study: Study, model: object, rank: object, errors: Errors, seed: int) -> CausesFit:
    one_of("model", model, ["auto", "factor_analysis", "ppca"])
    names, outcome = study.names["causes"], study.names["outcome"]
    index = labels(names, "cause")
    causes = independent_residuals(study, study.projection, study.values["causes"], names)
    df = study.n_rows - study.projection.rank
    spread = np.sqrt(squared_norms(causes.T) / df)
    regression = checked_regression(
        causes, study.values["outcome"], outcome, study.projection, study.clusters
    )
    slopes = regression.slopes
    standard_errors = choose_errors(study, slopes, errors, index)
    scores = None
    if standard_errors.robust.any():
        scores = regression.influence * regression.residuals
        scores = scores if study.clusters is None else summing_matrix(study.clusters) @ scores
    root = standard_errors.root(slopes.estimate, correlation_of(regression.influence), scores)

    sample = residual_sample(study, causes / spread, df)
    structure = LinearStructure(
        sample, study.clusters, seed, "equal" if model == "ppca" else "pooled"
    )
    given = rank_or_auto(
        rank,
        structure.largest,
        f"{counted(len(names), 'cause')} and {counted(study.n_rows, 'row')}",
    )
    with blas_for(len(names)):
        confounding = linear_confounding(structure, given, index)
    units = slopes.residual_sd / spread
    evidence = Evidence(
        naive=slopes.estimate,
        se=standard_errors.se,
        df=standard_errors.df,
        error_root=root,
        loadings=confounding.loadings * units[:, None],
        loading_error=np.zeros(len(names)),
        remainder=confounding.remainder * units,
        exposed=confounding.remainder.max(axis=0) > 0,
        n_draws=4000 if len(names) <= 100 else 2000,
        seed=seed,
    )
    page = Page(
        title=f"Effects of {counted(len(names), 'cause')} on {outcome[0]}",
        about=(*study.describe(), standard_errors.sentence),
        tables=(standard_errors.table,),
    )
    return CausesFit(
        index=index,
        evidence=evidence,
        naive_se=standard_errors.naive_se,
        spread=spread,
        own_scale=spread * confounding.own_scale,
        residual_sd=float(slopes.residual_sd[0]),
        unique_share=(units / slopes.classical) ** 2 / df,
        count=sample.count,
        unidentified=confounding.unidentified,
        page=page.joined(confounding.page),
    )
