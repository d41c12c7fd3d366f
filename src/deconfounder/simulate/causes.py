"""Many causes that share hidden confounders."""

from typing import Literal

import numpy as np
import pandas as pd

from deconfounder.data.arguments import number, one_of, whole_number
from deconfounder.numerics.arrays import Floats
from deconfounder.simulate.simulation import Simulation


def many_causes(
    n: int = 2000,
    *,
    n_causes: int = 20,
    rank: int = 2,
    model: Literal["linear", "binary", "mixture", "quadratic", "counts", "admixture"] = "linear",
    family: Literal["gaussian", "binomial", "probit", "poisson"] = "gaussian",
    effects: Literal["sparse", "dense", "aligned"] = "sparse",
    confounding: float = 2.0,
    positive: bool = False,
    seed: int = 0,
) -> Simulation:
    """Causes with N(0, 0.8²) loadings on standard normal confounders, and unit noise throughout.

    Parameters
    ----------
    model
        How the causes depend on the confounders. ``binary`` has logits with twice the loadings.
        ``mixture`` has ``rank + 1`` groups whose means are three times the loadings.
        ``quadratic`` adds squared terms. ``counts`` are Poisson with gamma factors, and
        ``admixture`` gives allele counts from ``rank + 1`` populations.
    family
        For any but ``gaussian``, effects and confounding are halved and act on the link scale. The
        truth is then the coefficient that the analysis targets: averaged over what the causes
        leave unknown of the confounders.
    effects
        ``dense`` effects are N(0, 0.5²), and a fifth of ``sparse`` ones are. ``aligned`` effects
        are proportional to the loadings, which defeats the estimate but not the bounds.
    confounding
        The confounders' coefficients on the outcome have length ``confounding * sqrt(rank)``.
    positive
        Make all loadings and effects positive.

    Returns
    -------
    Simulation
        With the true effect of each cause.

    Examples
    --------
    >>> dc.simulate.many_causes(100, n_causes=3).data.columns.tolist()
    ['cause_1', 'cause_2', 'cause_3', 'outcome']
    """
    one_of("model", model, ["linear", "binary", "mixture", "quadratic", "counts", "admixture"])
    one_of("family", family, ["gaussian", "binomial", "probit", "poisson"])
    one_of("effects", effects, ["sparse", "dense", "aligned"])
    n, rank = whole_number("n", n, 1), whole_number("rank", rank, 1)
    n_causes = whole_number("n_causes", n_causes, 1)
    rng = np.random.default_rng(whole_number("seed", seed))
    loadings = rng.normal(0, 0.8, (n_causes, rank))
    truth = rng.normal(0, 0.5, n_causes)
    direction = rng.standard_normal((2, rank))
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    if positive:
        loadings, truth = np.abs(loadings), np.abs(truth)
    if effects == "sparse":
        truth[rng.permutation(n_causes)[max(1, round(n_causes / 5)) :]] = 0
    elif effects == "aligned":
        truth = loadings @ direction[1] * 0.5 / 0.8
    causes, hidden = _causes(model, n, loadings, rng)
    confounded = direction[0] * number("confounding", confounding, 0) * np.sqrt(rank)
    outcome = causes @ truth + hidden @ confounded + rng.standard_normal(n)
    if family != "gaussian":
        outcome, truth = _discrete_outcome(family, causes, truth / 2, hidden @ confounded / 2, rng)
    names = [f"cause_{j + 1}" for j in range(n_causes)]
    return Simulation(
        data=pd.DataFrame(np.column_stack([causes, outcome]), columns=[*names, "outcome"]),
        roles={"causes": names, "outcome": "outcome"},
        effects=pd.Series(truth, pd.Index(names, name="cause"), name="truth"),
        confounders=pd.DataFrame(hidden).add_prefix("confounder_"),
    )


def _causes(
    model: str, n: int, loadings: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The causes, and the confounders on a unit scale."""
    size, rank = loadings.shape
    # Drawn first, so that a seed gives the same population whatever the number of rows.
    intercepts, squares = rng.normal(0, 0.5, size), rng.normal(0, 0.8, (rank, size))
    frequencies = rng.uniform(0.05, 0.95, (rank + 1, size))
    hidden = rng.standard_normal((n, rank))
    signal, noise = hidden @ loadings.T, rng.standard_normal((n, size))
    if model == "linear":
        return signal + noise, hidden
    if model == "binary":
        return 1.0 * (rng.logistic(intercepts + 2 * signal) > 0), hidden
    if model == "quadratic":
        return signal + hidden**2 @ squares + noise / 2, hidden
    if model == "mixture":
        hidden = np.eye(rank + 1)[rng.integers(rank + 1, size=n), 1:]
        causes: Floats = 3 * hidden @ loadings.T + noise
    elif model == "counts":
        hidden = rng.gamma(0.5, 2, (n, rank))
        causes = rng.poisson(hidden @ (loadings**2 + 0.05).T)
    else:
        shares = rng.dirichlet(np.full(rank + 1, 0.5), n)
        causes, hidden = rng.binomial(2, shares @ frequencies), shares[:, 1:]
    return causes.astype(float), (hidden - hidden.mean(axis=0)) / hidden.std(axis=0)


def _discrete_outcome(
    family: str, causes: Floats, truth: Floats, confounded: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    centred = causes - causes.mean(axis=0)
    predictor = centred @ truth + confounded
    if family == "poisson":
        return rng.poisson(np.exp(predictor)), truth
    unknown = np.var(confounded - centred @ np.linalg.lstsq(centred, confounded)[0])
    if family == "probit":
        return rng.normal(predictor) > 0, truth / np.sqrt(1 + unknown)
    return rng.logistic(predictor) > 0, truth / np.sqrt(1 + unknown * 3 / np.pi**2)
