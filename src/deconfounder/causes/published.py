"""Algorithm 3.1 of the thesis as printed, with its outcome models (section 3.3.2)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from deconfounder.causes.alternative import Alternative
from deconfounder.causes.confounding import Substitute, standardising
from deconfounder.causes.families import Family
from deconfounder.causes.nonlinear import resample
from deconfounder.causes.outcome import regress_outcome
from deconfounder.confounding.naive import labels
from deconfounder.data.arguments import one_of
from deconfounder.data.study import Study
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats, Ints
from deconfounder.numerics.folds import assign_folds, stable_order
from deconfounder.numerics.projection import Projection
from deconfounder.numerics.regression import Errors
from deconfounder.report.page import Page, Table, flagged
from deconfounder.report.progress import announce

FORMS = {
    "reconstruction": "the causes less their reconstruction (equation 3.18)",
    "substitute": "the causes and the substitute (equation 3.17)",
    "subset": "a subset of the causes and the substitute (equation 3.20)",
    "subset_reconstruction": "a subset of the causes less their reconstruction (equation 3.21)",
    "bins": "a subset of the causes, within bins of the substitute",
    "propensity_bins": "each cause, within bins of its reconstruction",
    "ipw": "each cause, weighted by its inverse propensity",
}
SUBSTITUTE_DRAWS = 20
_BINS = 10


def _binned(scores: Floats) -> Ints:
    """Cells of equal marginal shares, on as many leading directions as about ten cells allow."""
    scores = scores[:, :3]
    cuts = np.linspace(0, 1, round(_BINS ** (1 / scores.shape[1])) + 1)[1:-1]
    cells = np.column_stack(
        [np.searchsorted(np.quantile(column, cuts), column) for column in scores.T]
    )
    return np.unique(cells, axis=0, return_inverse=True)[1].ravel()


@dataclass(frozen=True, kw_only=True, eq=False)
class _Problem:
    study: Study
    substitute: Substitute
    family: Family
    errors: Errors
    blocks: list[Ints]  # the causes that are fitted together

    def design(
        self, form: str, block: Ints, z: Floats, expected: Floats
    ) -> tuple[Floats, Projection]:
        study = self.study
        causes, dense, groupings = (
            study.values["causes"][:, block],
            study.covariates.dense,
            study.covariates.groupings,
        )
        weights = study.weights
        if form.endswith("reconstruction"):
            causes = causes - expected[:, block]
        elif form in ("substitute", "subset"):
            dense = np.hstack([dense, z])
        elif form == "bins":
            is_group = np.allclose(z.sum(axis=1), 1)
            cells = (
                z.argmax(axis=1)
                if is_group
                else _binned(z @ standardising(self.substitute.posterior))
            )
            groupings = [*groupings, cells]
        elif form == "propensity_bins":
            groupings = [*groupings, _binned(expected[:, block])]
        else:
            chance = np.clip(expected[:, block[0]], 0.01, 0.99)
            weights = (1 if weights is None else weights) / np.where(
                causes[:, 0] > 0, chance, 1 - chance
            )
        return causes, Projection(dense, groupings, weights)

    def linear(
        self, form: str, z: Floats, rng: np.random.Generator, count: int
    ) -> tuple[Floats, Floats]:
        """The estimates, and draws from their sampling distribution."""
        expected, names = self.substitute.reconstruct(z), self.study.names["causes"]
        estimate, draws = np.empty(len(names)), np.empty((count, len(names)))
        for block in self.blocks:
            causes, projection = self.design(form, block, z, expected)
            fit = regress_outcome(
                self.study, self.family, causes, [names[at] for at in block], projection
            )
            slopes, influence = fit.regression.slopes, fit.regression.influence
            se = slopes.chosen("robust" if form == "ipw" else self.errors)[0]
            root = np.linalg.qr(influence / np.linalg.norm(influence, axis=0), mode="r")
            estimate[block], draws[:, block] = (
                slopes.estimate,
                slopes.estimate + rng.standard_normal((count, len(block))) @ root * se,
            )
        return estimate, draws

    def features(self, block: Ints, z: Floats) -> Floats:
        return np.hstack([self.study.values["causes"][:, block], z, self.study.covariates.dense])

    def learned(self, regressor: Any, z: Floats, rows: Ints) -> Floats:
        """Average slopes of a fitted regressor with the substitute held fixed (equation 3.15)."""
        from sklearn.base import clone

        causes, y = self.study.values["causes"], self.study.values["outcome"][:, 0]
        estimate = np.empty(causes.shape[1])
        for block in self.blocks:
            features = self.features(block, z)
            fitted = clone(regressor).fit(features[rows], y[rows])
            for at, cause in enumerate(block):
                column = causes[:, cause]
                ends = np.unique(column)
                ends = (
                    ends[:, None]
                    if len(ends) == 2
                    else column + np.array([[-0.5], [0.5]]) * column.std()
                )
                low, high = (
                    fitted.predict(
                        np.where(np.arange(features.shape[1]) == at, end[:, None], features)
                    )
                    for end in ends
                )
                estimate[cause] = np.mean((high - low) / (ends[1] - ends[0]))
        return estimate


def _blocks(size: int, subset: Ints, jointly: bool) -> list[Ints]:
    if jointly:
        return [np.arange(size)]
    return [subset][: len(subset)] + [
        np.array([at]) for at in np.setdiff1d(np.arange(size), subset)
    ]


def _require_identified(
    study: Study, substitute: Substitute, form: Any, subset: Ints, family: Family
) -> None:
    size, rank = len(study.names["causes"]), substitute.posterior.mean.shape[1]
    if substitute.fit is None and (
        form == "substitute" or (form != "subset_reconstruction" and len(subset) > size - rank)
    ):
        raise InputError(
            "With a linear factor model the substitute is a linear function of the causes, so a "
            "regression on both (equation 3.17) is not identified, and a penalty would decide its "
            f"answer. Use at most {size - rank} causes together (`outcome_model='subset'`), a "
            "non-linear `model`, or the default method."
        )
    if len(subset) and form in ("reconstruction", "substitute", "propensity_bins", "ipw"):
        raise InputError(f"The {form} outcome model takes no `subset`.")
    if form == "ipw" and not np.isin(study.values["causes"], (0, 1)).all():
        raise InputError("Inverse propensity weights need causes that are all 0 or 1.")
    if not isinstance(form, str) and (
        family != "gaussian" or study.weights is not None or study.covariates.groupings
    ):
        raise InputError(
            "A scikit-learn outcome model takes no `family`, weights or absorbed covariates."
        )


def published_estimates(
    study: Study,
    substitute: Substitute | None,
    form: Any,
    subset: Ints,
    family: Family,
    errors: Errors,
    level: float,
    seed: int,
) -> tuple[Alternative, Page]:
    if substitute is None:
        size = len(study.names["causes"])
        reason = (
            f"a linear factor needs three causes, whatever the `rank`, and there are {size}. Give "
            "more causes, or"
            if size < 3
            else "the linear model of these causes has no factor. Give a `rank` of 1 or more, or"
        )
        raise InputError(
            f"The published method needs a substitute confounder, but {reason} a non-linear "
            "`model` such as 'quadratic'."
        )
    if isinstance(form, str):
        one_of("outcome_model", form, FORMS)
    elif not (hasattr(form, "fit") and hasattr(form, "predict")):
        raise InputError("`outcome_model` must be a name or a scikit-learn regressor.")
    _require_identified(study, substitute, form, subset, family)
    is_named = isinstance(form, str)
    jointly = (
        form in ("reconstruction", "substitute")
        if is_named
        else substitute.fit is not None and not len(subset)
    )
    blocks = _blocks(len(study.names["causes"]), subset, jointly)
    problem = _Problem(
        study=study, substitute=substitute, family=family, errors=errors, blocks=blocks
    )
    rng, posterior, tail = np.random.default_rng([seed, 12]), substitute.posterior, (1 - level) / 2
    announce("Fitting the outcome model")
    if is_named:
        estimate, at_mean = problem.linear(form, posterior.mean, rng, 2000)
        draws = np.vstack(
            [
                problem.linear(form, posterior.draw(rng), rng, 100)[1]
                for _ in range(SUBSTITUTE_DRAWS)
            ]
        )
        description = f"a regression on {FORMS[form]}"
    else:
        form = _seeded(form, seed)
        all_rows, groups = (
            np.arange(study.n_rows),
            np.arange(study.n_rows) if study.clusters is None else study.clusters,
        )
        estimate = problem.learned(form, posterior.mean, all_rows)
        refits = np.array(
            [
                problem.learned(form, posterior.draw(rng), resample(groups, rng))
                for _ in range(SUBSTITUTE_DRAWS)
            ]
        )
        noise = (
            rng.standard_normal((2000, len(refits)))
            @ (refits - refits.mean(axis=0))
            / np.sqrt(len(refits) - 1)
        )
        at_mean, draws = estimate + noise, refits.mean(axis=0) + noise
        description = (
            f"a {type(form).__name__} of {'the' if jointly else 'a subset of the'} causes and the "
            "substitute"
        )
    fixed, mixed = (np.quantile(each, [tail, 1 - tail], axis=0) for each in (at_mean, draws))
    frame = pd.DataFrame(
        {
            "at_mean": estimate,
            "at_mean_low": fixed[0],
            "at_mean_high": fixed[1],
            "drawn": draws.mean(axis=0),
            "drawn_low": mixed[0],
            "drawn_high": mixed[1],
        },
        labels(study.names["causes"], "cause"),
    )
    caption = (
        "With the substitute at its posterior mean, and mixed over draws of it (section 3.4). The "
        "interval spans both."
    )
    premise = (
        f"the substitute is the confounder itself, and {description} is the right outcome model. "
        "With tens of causes or fewer that is rarely so, and these intervals can be far too narrow"
    )
    page = Page(
        checks=_outcome_check(problem, form, seed) if family == "gaussian" else (),
        tables=(
            Table(
                name="substitute_draws",
                title="Uncertainty from the substitute",
                frame=frame,
                caption=caption,
            ),
        ),
    )
    return Alternative(estimate=estimate, draws=np.stack([at_mean, draws]), premise=premise), page


def _seeded(regressor: Any, seed: int) -> Any:
    from sklearn.base import clone

    unset = {
        name: seed
        for name, value in regressor.get_params().items()
        if name.endswith("random_state") and value is None
    }
    return clone(regressor).set_params(**unset)


def _outcome_check(problem: _Problem, form: Any, seed: int) -> tuple[str, ...]:
    """The predictive score on a held-out fifth of the rows, for the first model that was fitted."""
    study, block, z = problem.study, problem.blocks[0], problem.substitute.posterior.mean
    y = study.values["outcome"][:, 0]
    fold = assign_folds(
        stable_order(np.column_stack([y - y.mean(), z]), seed, study.clusters), study.clusters
    )
    if isinstance(form, str):
        causes, projection = problem.design(form, block, z, problem.substitute.reconstruct(z))
        columns = [
            np.ones(len(y)),
            causes,
            projection.dense,
            *(g[:, None] == np.unique(g) for g in projection.groupings if g.max() < 500),
        ]
        features = np.column_stack(columns).astype(float)
        features /= np.linalg.norm(features, axis=0) + 1e-300
        predicted = features @ np.linalg.lstsq(features[fold > 0], y[fold > 0])[0]
    else:
        features = problem.features(block, z)
        predicted = _seeded(form, seed).fit(features[fold > 0], y[fold > 0]).predict(features)
    errors = y - predicted
    score = np.mean(2 * ndtr(-np.abs(errors[fold == 0]) / (errors[fold > 0].std() + 1e-300)))
    explained = 1 - np.mean(errors[fold == 0] ** 2) / y.var()
    sentence = (
        f"The outcome model's predictive score is {score:.2f}, which "
        f"{'passes' if score > 0.1 else 'fails'} the thesis's threshold of 0.1; its held-out R² is "
        f"{explained:.2f}. Neither says that the effects are right."
    )
    return (flagged(sentence, score <= 0.1),)
