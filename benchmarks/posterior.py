"""Effective draws a second on the NHANES posterior at rank 5, against NumPyro and nutpie.

All get the same sufficient statistics, priors and cores, and compilation is not timed. Warm-up
is. The effective number is the least over the entries of the outcomes' covariance and the noise
variances. The samplers are reached below the public interface, which does not return chains.
"""

import os

os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={os.cpu_count()}"

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import nutpie.compiled_pyfunc
import pandas as pd
from arviz_stats.base import array_stats
from timing import DATA, beside, best_of

from deconfounder.factors.linear import density as factor_density
from deconfounder.factors.linear.posterior import CHAINS, FactorSampler
from deconfounder.numerics.covariance import Covariance

RANK, SIZE = 5, 10
jax.config.update("jax_enable_x64", True)

data = pd.read_csv(DATA / "nhanes/nhanes.csv").to_numpy()
design = np.column_stack([np.ones(len(data)), data[:, :4]])
CORRELATION = np.corrcoef((data[:, 4:] - design @ np.linalg.lstsq(design, data[:, 4:])[0]).T)
COUNT = len(data) - 5


def ours(seed):
    draws = FactorSampler(Covariance.of_matrix(CORRELATION, COUNT), RANK, seed).draw()
    return draws.loadings.reshape(CHAINS, -1, SIZE, RANK), draws.noise.reshape(CHAINS, -1, SIZE)


def model():
    loadings = numpyro.sample("loadings", dist.Normal().expand((SIZE, RANK)))
    mu = numpyro.sample("mu", dist.HalfCauchy())
    noise = numpyro.sample("noise", dist.LogNormal(jnp.log(mu), 1).expand((SIZE,)))
    root = jnp.linalg.cholesky(loadings @ loadings.T + jnp.diag(noise))
    misfit = jnp.trace(jax.scipy.linalg.cho_solve((root, True), CORRELATION))
    numpyro.factor("likelihood", -COUNT * (jnp.log(jnp.diag(root)).sum() + misfit / 2))


@jax.pmap
def numpyro_chains(key):
    """One compiled program for each core, which a bare MCMC object would compile on every run."""
    kernel = numpyro.infer.NUTS(model)
    mcmc = numpyro.infer.MCMC(kernel, num_warmup=300, num_samples=1000, progress_bar=False)
    mcmc.run(key)
    return mcmc.get_samples()


def with_numpyro(seed):
    draws = numpyro_chains(jax.random.split(jax.random.key(seed), os.cpu_count()))
    return np.asarray(draws["loadings"]), np.asarray(draws["noise"])


def with_nutpie(seed):
    width = SIZE * (RANK + 1) + 1

    def make_density():
        target = factor_density.workspace(CORRELATION, COUNT, RANK)

        def density(position):
            gradient = np.empty(width)
            return factor_density.log_density(position, gradient, target), gradient

        return density

    compiled = nutpie.compiled_pyfunc.from_pyfunc(
        width, make_density, lambda *_: lambda x: {"x": x}, [np.dtype(float)], [(width,)], ["x"]
    )
    trace = nutpie.sample(
        compiled, chains=2, draws=1000, tune=300, seed=seed + 1, progress_bar=False
    )
    return factor_density.from_positions(trace.posterior["x"].to_numpy(), SIZE, RANK)


def per_thousand(sampler, seeds):
    """Seconds for a thousand effective draws, and the mean noise variance of the first outcome."""
    runs = []
    for seed in seeds:
        seconds, (loadings, noise) = best_of(lambda: sampler(seed), 1)  # noqa: B023
        shared = (loadings @ loadings.mT)[..., *np.triu_indices(SIZE)]
        effective = array_stats.ess(np.moveaxis(np.concatenate([shared, noise], axis=2), 2, 0))
        runs.append([seconds, effective.min(), noise[..., 0].mean()])
    seconds, effective, mean = np.mean(runs, axis=0)
    return 1000 * seconds / effective, mean


if __name__ == "__main__":
    ours(99), with_numpyro(99)
    seconds, mean = per_thousand(ours, range(5))
    for name, sampler, runs, aim in [
        ("NumPyro", with_numpyro, 3, 5),
        ("nutpie", with_nutpie, 1, 2),
    ]:
        theirs, their_mean = per_thousand(sampler, range(runs))
        accuracy = f"a posterior mean {mean:.3f}; theirs {their_mean:.3f}"
        beside("NHANES posterior, 1,000 effective draws", seconds, name, theirs, aim, accuracy)
