"""The substitute confounder as a step of a scikit-learn pipeline."""

from dataclasses import fields, is_dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from deconfounder.data.matrices import Reading, already_screened, read_first
from deconfounder.errors import InputError
from deconfounder.factors import PPCA, FactorAnalysis, FactorModel
from deconfounder.factors.checks import choose_rank
from deconfounder.numerics.arrays import Floats
from deconfounder.wording import listed


class SubstituteConfounder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Transforms causes into the posterior mean of a factor model's latent variable.

    A regression on the causes and a linear model's output is not identified; ``many_causes``
    gives estimates and bounds that are.

    Parameters
    ----------
    model
        Any factor model. By default a factor analysis whose rank, at least 1, is chosen from the
        data; for two columns, which cannot identify one, PPCA.
    missing
        Codes for a missing value, as the analyses take them.
    """

    def __init__(self, model: FactorModel | None = None, missing: Any = None):
        self.model = model
        self.missing = missing

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        found = super().get_params(deep)
        if deep and is_dataclass(self.model):
            found |= {f"model__{f.name}": getattr(self.model, f.name) for f in fields(self.model)}
        return found

    def set_params(self, **params: Any) -> Self:
        """A model's settings are frozen, so ``model__rank`` and the like replace the model."""
        model: Any = params.get("model", self.model)
        model = FactorAnalysis(rank=1) if model is None else model
        nested = [key for key in params if key.startswith("model__") and is_dataclass(model)]
        if settings := {key.removeprefix("model__"): params.pop(key) for key in nested}:
            if unknown := settings.keys() - {field.name for field in fields(model)}:
                raise InputError(
                    f"{type(model).__name__} has no setting {listed(sorted(unknown))}."
                )
            params["model"] = replace(model, **settings)
        return super().set_params(**params)

    def _validated(self, causes: Any, reset: bool) -> Any:
        least = 3 if reset else 1
        values = validate_data(
            self,
            causes,
            reset=reset,
            accept_sparse="csr",
            dtype=float,
            ensure_all_finite="allow-nan",
            ensure_min_samples=least,
            ensure_min_features=1 + reset,
        )
        if reset:
            self.reading_ = Reading(columns=None)
        if self.missing is None and scipy.sparse.issparse(values):
            return values
        if not reset:
            return self.reading_.read_new(values, self.n_features_in_)
        names = getattr(self, "feature_names_in_", None)
        table = values if names is None else pd.DataFrame(values, columns=names)
        values, self.reading_ = read_first(table, self.missing)
        return values

    def fit(self, X: Any, y: Any = None) -> Self:
        causes, model = self._validated(X, reset=True), self.model
        if isinstance(model, type):
            raise InputError(
                f"`model` must be a model, such as {model.__name__}(rank=2), not its class."
            )
        self.columns_ = np.arange(causes.shape[1])
        if model is None:
            causes = causes.toarray() if scipy.sparse.issparse(causes) else causes
            # A fold of a cross-validation can easily leave a rare cause constant.
            self.columns_ = np.flatnonzero(
                np.fmax.reduce(causes, axis=0) > np.fmin.reduce(causes, axis=0)
            )
            causes = causes[:, self.columns_]
            model = (
                PPCA(rank=1)
                if len(self.columns_) < 3
                else FactorAnalysis(rank=max(choose_rank(causes, missing={"*": []}).rank, 1))
            )
        with already_screened():
            self.fit_ = model.fit(causes)
        self._n_features_out = model.rank
        return self

    def transform(self, X: Any) -> Floats:
        check_is_fitted(self)
        return self.fit_.infer(self._validated(X, reset=False)[:, self.columns_]).mean

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
