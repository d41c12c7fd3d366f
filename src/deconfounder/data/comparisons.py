"""Comparisons of several groups, each as a study of its own with a treatment of two values."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from deconfounder.data.arguments import number
from deconfounder.data.columns import level_contrast, level_position
from deconfounder.data.interactions import require_no_products
from deconfounder.data.names import Name, as_names, unknown_name
from deconfounder.data.study import Study
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.wording import listed


def level_name(level: Name) -> str:
    """Codes are read as floats wherever one is missing."""
    return str(level).removesuffix(".0") if isinstance(level, float) else str(level)


@dataclass(frozen=True, kw_only=True, eq=False)
class ComparisonStudy(Study):
    """The treatment's slope is one contrast of the groups, whose other differences are covariates.

    Those belong to no term, so they are not benchmarks.
    """

    treatment_variance: float  # given those differences, with the contrast's sides summing to 1

    @property
    def prevalence(self) -> float:
        """The share at which two groups have that variance, which is all that odds depend on."""
        return float(0.5 - np.sqrt(max(0.25 - self.treatment_variance, 0)))


@dataclass(frozen=True, kw_only=True, eq=False)
class Comparisons:
    """Each arm against the reference, and then any contrasts."""

    study: Study  # without the levels that have no rows
    weights: dict[str, Floats]  # of the levels, by the comparison's name

    @classmethod
    def of(cls, study: Study, contrasts: object) -> Self | None:
        """None if the treatment is a dose, or there is only one comparison to make."""
        if not isinstance(contrasts, Mapping):
            contrasts = {str(text): text for text in as_names(contrasts)}
        if len(study.levels) <= 2:
            if contrasts:
                raise InputError(
                    "`contrasts` compares three or more groups. Give a treatment that has them, "
                    "and name its baseline as `reference`."
                )
            return None
        study = _without_empty_levels(study)
        names, each = [level_name(level) for level in study.levels], np.eye(len(study.levels))
        weights = {f"{names[at]} vs {names[0]}": each[at] - each[0] for at in range(1, len(names))}
        if contrasts and all(isinstance(own, int | float) for own in contrasts.values()):
            contrasts = {"contrast": contrasts}
        for name, given in contrasts.items():
            own = _contrast_weights(str(name), given, study.levels)
            if not np.array_equal(weights.setdefault(str(name), own), own):
                raise InputError(f"Two different comparisons are called {name!r}. Rename one.")
        return cls(study=study, weights=weights)

    @property
    def n_arms(self) -> int:
        return len(self.study.levels) - 1

    @property
    def codes(self) -> Ints:
        return self.study.values["treatment"][:, 0].astype(int)

    def study_of(self, name: str) -> ComparisonStudy:
        study, weights, covariates = self.study, self.weights[name], self.study.covariates
        treatment_name = study.names["treatment"][0]
        high, low = int(weights.argmax()), int(weights.argmin())
        # With the intercept, the other columns span every pattern of means whose contrast is zero.
        others, each = np.setdiff1d(range(len(weights)), [high, low]), np.eye(len(weights))
        treatment = each[high] / weights[high]
        rest = each[:, others] - np.outer(treatment, weights[others])
        require_no_products(
            treatment[self.codes], covariates.dense, treatment_name, covariates.column_names
        )
        titles = [f"{treatment_name}[{level_name(study.levels[at])}]" for at in others]
        shares = np.bincount(self.codes, study.weights) / study.n_rows
        parts: dict[str, Any] = {
            field.name: getattr(study, field.name) for field in fields(Study)
        } | {
            "values": study.values | {"treatment": treatment[self.codes, None]},
            "covariates": replace(
                covariates,
                dense=np.hstack([covariates.dense, rest[self.codes]]),
                column_names=covariates.column_names + titles,
                is_indicator=np.append(covariates.is_indicator, [True] * len(others)).astype(bool),
            ),
        }
        variance = weights.clip(0).sum() ** 2 / (weights**2 / shares).sum()
        return ComparisonStudy(**parts, treatment_variance=float(variance))


def _without_empty_levels(study: Study) -> Study:
    name = study.names["treatment"][0]
    used, codes = np.unique(study.values["treatment"].astype(int), return_inverse=True)
    if used[0]:
        raise InputError(
            f"No complete row has the reference level {study.levels[0]!r} of {name!r}. Name "
            "another as `reference`."
        )
    levels = [study.levels[at] for at in used]
    empty = [level for at, level in enumerate(study.levels) if at not in used]
    return replace(
        study,
        values=study.values | {"treatment": codes.reshape(-1, 1).astype(float)},
        levels=levels,
        contrast=level_contrast(name, [level_name(level) for level in levels]),
        notes=study.notes + [f"No complete row is in {listed(empty)}."] * bool(empty),
    )


def _contrast_weights(name: str, given: Any, levels: list[Name]) -> Floats:
    if isinstance(given, str):
        weights = _parsed_contrast(given, levels)
    elif hasattr(given, "items"):
        weights = np.zeros(len(levels))
        for level, weight in given.items():
            if (at := level_position(levels, level)) is None:
                raise unknown_name(level, levels, "group")
            weights[at] += number(f"weight of {level}", weight, -np.inf, ends="()")
    else:
        raise InputError(
            f"The contrast {name!r} must be text such as 'B-C', or map each group to its weight, "
            "as in {'B': 1, 'C': -1}."
        )
    if not abs(weights.sum()) < 1e-9 * np.abs(weights).sum():
        raise InputError(
            f"The weights of the contrast {name!r} "
            + (f"sum to {weights.sum():g}" if weights.any() else "are all zero")
            + ". To compare groups, those for and against must cancel, as in '(B+C)/2-A'."
        )
    return weights


def _parsed_contrast(text: str, levels: list[Name]) -> Floats:
    names, each = [level_name(level) for level in levels], np.eye(len(levels))
    # A plain difference needs no quoting, whatever signs or digits its two names hold.
    for first, second in np.ndindex(each.shape):
        if text in (f"{names[first]}{sign}{names[second]}" for sign in ("-", " - ", " vs ")):
            return each[first] - each[second]
    from formulaic.utils.constraints import LinearConstraints

    try:
        parsed = LinearConstraints.from_spec(text, names)
    except Exception:  # formulaic raises several kinds, Python's own among them
        parsed = None
    if parsed is None or parsed.n_constraints != 1 or np.any(parsed.constraint_values):
        raise InputError(
            f"Cannot read the contrast {text!r}. The groups are {listed(names, 12)}. Write a "
            "difference such as 'B-C' or '(B+C)/2-A'; in the second form, put backticks around a "
            "name that is a number or holds a sign or space."
        )
    return np.asarray(parsed.constraint_matrix[0], dtype=float)
