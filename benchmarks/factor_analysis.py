"""Factor analysis against scikit-learn, with the likelihood that each reaches."""

import numpy as np
from sklearn.decomposition import FactorAnalysis
from timing import best_of, row

import deconfounder as dc


def compare(n, size, rank):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(n, size)) * rng.uniform(0.5, 1.5, size)
    data = rng.normal(size=(n, rank)) @ rng.normal(0, 0.8, (rank, size)) + noise
    ours, fit = best_of(lambda: dc.factors.FactorAnalysis(rank=rank).fit(data))
    theirs, peer = best_of(lambda: FactorAnalysis(rank).fit(data), 2)
    gain = fit.log_density(data).mean() - peer.score(data)
    row(f"{n:,} x {size:,}, rank {rank}", ours, theirs, theirs / ours, gain)


if __name__ == "__main__":
    row("data", "ours, s", "scikit-learn, s", "ratio", "our log likelihood per row, less theirs")
    for shape in [(100_000, 200, 10), (10_000, 200, 10), (2000, 30, 3), (500, 5000, 10)]:
        compare(*shape)
