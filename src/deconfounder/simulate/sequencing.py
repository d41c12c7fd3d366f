"""Sequencing counts from two groups of samples, made in batches that no one recorded."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from deconfounder.data.arguments import number, whole_number
from deconfounder.simulate.simulation import Simulation


@dataclass(frozen=True, kw_only=True, eq=False)
class ExpressionSimulation(Simulation):
    """Analyse it with ``many_outcomes(world.data, matrix=world.counts, **world.roles)``."""

    counts: pd.DataFrame  # a row for each gene, and a column for each sample of ``data``


def expression(
    n: int = 24,
    *,
    n_genes: int = 2000,
    affected: float = 0.1,
    rank: int = 2,
    r2: float = 0.3,
    seed: int = 0,
) -> ExpressionSimulation:
    """Negative binomial counts of genes, with hidden batches and unequal library sizes.

    Parameters
    ----------
    n
        The number of samples. Every second one is treated.
    affected
        The share of genes that the treatment changes, each by 0.5 to 2 on the log2 scale, up or
        down.
    rank
        The number of hidden batch variables. Each moves a gene's log2 expression by N(0, 0.3²).
    r2
        The share of the treatment's variance that they explain.

    Returns
    -------
    ExpressionSimulation
        The sample sheet as ``data``, the ``counts``, and the true log2 fold changes as ``effects``.

    Examples
    --------
    >>> world = dc.simulate.expression(12, n_genes=500)
    >>> world.counts.shape, list(world.data), int((world.effects != 0).sum())
    ((500, 12), ['sample', 'group'], 50)
    """
    n, n_genes = whole_number("n", n, 2), whole_number("n_genes", n_genes, 1)
    rank, r2 = whole_number("rank", rank, 1), number("r2", r2, 0, 1)
    n_affected = round(number("affected", affected, 0, 1, "[]") * n_genes)
    rng = np.random.default_rng(whole_number("seed", seed))
    is_treated = np.arange(n) % 2
    shift = rng.standard_normal(rank)
    shift *= np.sqrt(r2 / (1 - r2)) / np.linalg.norm(shift)
    hidden = np.outer(2 * is_treated - 1, shift) + rng.standard_normal((n, rank))
    truth = rng.uniform(0.5, 2, n_genes) * rng.choice([-1, 1], n_genes)
    truth[rng.permutation(n_genes)[n_affected:]] = 0
    baseline = rng.normal(6, 3, n_genes)
    logs = baseline + hidden @ rng.normal(0, 0.3, (rank, n_genes)) + np.outer(is_treated, truth)
    means = 2**logs * rng.lognormal(0, 0.35, (n, 1))
    # As in real tissue, scarce genes vary more between samples, even beyond their Poisson noise.
    dispersion = (0.03 + 0.2 / np.sqrt(1 + 2**baseline)) * rng.lognormal(0, 0.5, n_genes)
    counts = rng.poisson(rng.gamma(1 / dispersion, means * dispersion))
    samples = pd.Index([f"S{at + 1}" for at in range(n)], name="sample")
    genes = pd.Index([f"gene_{at + 1}" for at in range(n_genes)], name="gene")
    return ExpressionSimulation(
        data=pd.DataFrame({"sample": samples, "group": np.where(is_treated, "drug", "control")}),
        counts=pd.DataFrame(counts.T, genes, samples.rename(None)),
        roles={"treatment": "group", "treated": "drug", "family": "counts"},
        effects=pd.Series(truth, genes.rename("outcome"), name="truth"),
        confounders=pd.DataFrame(hidden, samples).add_prefix("confounder_"),
    )
