"""From a document of format version 1 to one of version 2. Both are fixed, so this is too."""

from typing import Any

_RECORDS = {
    "Page": "page",
    "Table": "table",
    "Chart": "chart",
    "Evidence": "evidence",
    "BiasModel": "bias_model",
    "RowModel": "row_model",
    "Scale": "strength_scale",
    "Strength": "strength",
    "Estimates": "regression_estimates",
    "SensitivityFit": "sensitivity_fit",
    "OutcomesFit": "outcomes_fit",
    "CausesFit": "causes_fit",
    "Alternative": "method_estimates",
    "Population": "population",
    "Curvature": "curvature",
    "Families": "column_families",
    "Gamma": "gamma",
    "GaussianFit": "gaussian_fit",
    "PointFit": "discrete_latent_fit",
    "TraitFit": "latent_trait_fit",
    "PoissonFit": "poisson_fit",
    "Activity": "activity_prior",
    "GammaLayers": "layered_prior",
    "AdmixtureFit": "admixture_fit",
    "Scan": "gwas",
    "GwasFit": "gwas_fit",
    "TraitScan": "trait_scan",
    "Identification": "identification",
    "Recommender": "recommender",
    "RecommenderFit": "recommender_fit",
    "Cells": "cells",
    "Product": "low_rank_matrix",
    "Scores": "rating_scores",
    "Exposure": "exposure_model",
    "RatingSettings": "rating_settings",
    "Components": "user_components",
    "AdjustedModel": "adjusted_ratings",
    "PublishedModel": "published_ratings",
}
_KEYS = {
    "evidence": {"exposed": "whole_residual"},
    "row_model": {
        "places": "row_indices",
        "starts": "column_starts",
        "informing": "effective_rows",
    },
    "outcomes_fit": {"spread": "sd", "parts": "derived_weights"},
    "causes_fit": {"spread": "sd", "count": "effective_rows", "missed": "omitted_eigenvalue"},
    "bias_model": {"count": "effective_rows", "most_missed": "largest_inflation"},
    "method_estimates": {"unsure": "unidentified"},
    "population": {"unseen": "selection_shift"},
    "recommender_fit": {"exposed": "exposures"},
}
_NO_ITEMS = {"type": "tuple", "items": []}
# What a file meant by lacking a field. Any other that it lacks is null.
_ABSENT: dict[str, dict[str, Any]] = {
    "page": {"choices": {"type": "record", "name": "choices", "fields": {}}},
    "table": {"unprinted": _NO_ITEMS},
    "evidence": {"scale_error": 0.0},
    "bias_model": {"most_missed": 1.0},
    "strength_scale": {"redundant": _NO_ITEMS},
    "causes_fit": {"missed": 0.0, "overruled": 0.0},
    "outcomes_fit": {
        "method": "published",
        "derived": {"type": "array", "member": None, "dtype": "<i8", "shape": [0]},
    },
}
_EMPTY_PAGE = {
    "type": "record",
    "name": "page",
    "fields": {"title": "", **_ABSENT["page"]}
    | dict.fromkeys(["about", "verdict", "assumptions", "checks", "advice"], _NO_ITEMS)
    | dict.fromkeys(["tables", "charts"], _NO_ITEMS),
}
# Version 1 had one record for most results. Each analysis is known by its fit, or by a table.
_BY_FIT = {
    "outcomes_fit": "many_outcomes",
    "causes_fit": "many_causes",
    "sensitivity_fit": "sensitivity",
}
_BY_TABLE = {
    "by_period": "panel",
    "average_effects": "control_outcomes",
    "by_rank": "proximal",
    "null": "calibration",
    "variants": "ancestry",
    "metrics": "evaluation",
    "scores": "check",
    "effects": "many_causes",  # by ridge regression, which kept no fit
}


def _analysis(fields: dict[str, Any]) -> str:
    if "fit" in fields:
        return _BY_FIT[fields["fit"]["name"]]
    tables = [table["fields"]["name"] for table in fields["page"]["fields"]["tables"]["items"]]
    return next((kind for name, kind in _BY_TABLE.items() if name in tables), "rank_choice")


def from_version_1(node: Any) -> Any:
    if isinstance(node, list):
        return [from_version_1(item) for item in node]
    if not isinstance(node, dict):
        return node
    if node["type"] != "record":
        return {key: from_version_1(value) for key, value in node.items()}
    fields = {key: from_version_1(own) for key, own in node["fields"].items() if own is not None}
    name = _analysis(fields) if node["name"] == "Result" else _RECORDS[node["name"]]
    if "page" in (fit := fields.get("fit", {}).get("fields", {})):
        fields["fixed_page"] = fit.pop("page")
    elif name == "many_causes":
        fields["fixed_page"] = _EMPTY_PAGE
    if name == "trait_scan":
        columns = fields["statistics"]["columns"]["levels"][0]
        columns[columns.index("reach")] = "max_bias"
    keys, fields = _KEYS.get(name, {}), _ABSENT.get(name, {}) | fields
    fields = {keys.get(key, key): value for key, value in fields.items()}
    return {"type": "record", "name": name, "fields": fields}
