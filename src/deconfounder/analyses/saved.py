"""Open a saved result."""

from importlib import import_module
from typing import TYPE_CHECKING

from deconfounder.errors import InputError

if TYPE_CHECKING:
    from deconfounder.archive.atomic import PathLike
    from deconfounder.results import Result

# The only classes that a saved file can build, under the names that files call them. These names
# and their fields are the file format: a new field needs a default, and any other change needs a
# new version with a migration.
RECORDS = {
    "Result": "results.result",
    "Page": "present.parts",
    "Table": "present.parts",
    "Chart": "present.parts",
    "Evidence": "core.bias.evidence",
    "BiasModel": "core.bias.model",
    "RowModel": "core.bias.rows",
    "Estimates": "core.bias.single_outcome",
    "Scale": "analyses.shared.strength",
    "Strength": "analyses.shared.strength",
    "OutcomesFit": "analyses.many_outcomes.fit",
    "CausesFit": "analyses.many_causes.fit",
    "Alternative": "analyses.many_causes.alternative",
    "Population": "analyses.many_causes.queries",
    "Curvature": "outcomes.curvature",
    "Families": "core.linear.families",
    "Gamma": "core.latent.poisson",
    "GaussianFit": "factors.gaussian",
    "PointFit": "factors.mixed",
    "TraitFit": "factors.logistic",
    "PoissonFit": "factors.poisson",
    "Activity": "factors.poisson",
    "GammaLayers": "factors.deep",
    "AdmixtureFit": "factors.admixture",
    "Scan": "analyses.gwas.result",
    "GwasFit": "analyses.gwas.fit",
    "TraitScan": "analyses.gwas.fit",
    "Identification": "graph.identify",
    "Recommender": "analyses.recommender.result",
    "RecommenderFit": "analyses.recommender.fit",
    "Cells": "core.cells",
    "Product": "ratings.scores",
    "Scores": "ratings.scores",
    "Exposure": "ratings.exposure",
    "RatingSettings": "ratings.tuning",
    "Components": "ratings.adjusted",
    "AdjustedModel": "ratings.adjusted",
    "PublishedModel": "ratings.published",
    "SensitivityFit": "analyses.sensitivity.fit",
}


def _record_type(name: str) -> type:
    return getattr(import_module(f"deconfounder.{RECORDS[name]}"), name)


def load(path: "PathLike") -> "Result":
    """Open a result that ``save`` wrote, in this release or an earlier one."""
    from deconfounder.archive.format import read
    from deconfounder.results import Result

    result = read(path, _record_type)
    if not isinstance(result, Result):
        raise InputError(f"'{path}' is not a result saved by deconfounder.")
    return result
