"""The posterior of the confounding ``w`` when the effects are not patterned like the loadings.

    naive[j] ~ N(effect[j] + L[j] w, variance[j])
    effect[j] ~ pi * delta(0) + (1 - pi) * N(mu, tau**2), or exactly 0 for a null cause
    pi ~ U(0, 1), mu ~ N(0, 1), log tau ~ N(0, 1), |w|**2 ~ U(0, limit), direction uniform

With one factor, w itself is uniform: a uniform square would give no weight to no confounding.

The posterior has several modes, so it is reached by sequential Monte Carlo. The path adds noise
to ``naive`` and takes it away again: each stage is then the same model, and has the same Gibbs
moves. A particle holds ``w``, then mu, log tau and pi.
"""

import math
from typing import NamedTuple

import numpy as np

from deconfounder.core.arrays import Bools, Floats, settled, signs, squared_norms
from deconfounder.core.blocks import map_blocks, spans
from deconfounder.core.compiled import cholesky, dot, kernel, solve_lower, solve_upper

_KEPT_SHARE = 0.7  # of the particles' effective number, at each stage


class Posterior(NamedTuple):
    w: Floats  # (draws, rank)
    effects: Floats  # their posterior mean
    clarity: float  # the share of the squared bias that its mean, not its spread, makes up


@kernel
def _log_likelihood(
    rest: Floats, variance: Floats, null: Bools, mu: float, log_tau: float, pi: float, slab: Floats
) -> float:
    """Of the effects ``rest``. Each one's chance of being non-zero is written to ``slab``."""
    tau2 = math.exp(2 * log_tau)
    total, product = 0.0, 1.0
    for j in range(len(rest)):
        spike_power = -(rest[j] ** 2) / (2 * variance[j])
        if null[j]:
            total += spike_power
            slab[j] = 0.0
            continue
        wide = variance[j] + tau2
        slab_power = -((rest[j] - mu) ** 2) / (2 * wide)
        spike, spread = pi, (1 - pi) * math.sqrt(variance[j] / wide)
        if spike_power > slab_power:
            spread *= math.exp(slab_power - spike_power)
        else:
            spike *= math.exp(spike_power - slab_power)
        total += max(spike_power, slab_power)
        slab[j] = spread / (spike + spread)
        # One logarithm serves many terms.
        product *= spike + spread
        if product < 1e-200:
            total += math.log(product)
            product = 1.0
    return total + math.log(product)


@kernel
def _effects(w: Floats, naive: Floats, design: Floats, rest: Floats) -> None:
    for j in range(len(naive)):
        rest[j] = naive[j]
    for f in range(len(w)):
        for j in range(len(naive)):
            rest[j] -= w[f] * design[f, j]


@kernel
def _score(
    particles: Floats, naive: Floats, design: Floats, variance: Floats, null: Bools, out: Floats
) -> None:
    work = np.zeros((2, len(naive)))
    for p in range(len(particles)):
        state = particles[p]
        _effects(state[:-3], naive, design, work[0])
        out[p] = _log_likelihood(work[0], variance, null, state[-3], state[-2], state[-1], work[1])


@kernel
def _add_mean_effects(
    particles: Floats, naive: Floats, design: Floats, variance: Floats, null: Bools, out: Floats
) -> None:
    work = np.zeros((2, len(naive)))
    rest, slab = work[0], work[1]
    for p in range(len(particles)):
        state = particles[p]
        _effects(state[:-3], naive, design, rest)
        _log_likelihood(rest, variance, null, state[-3], state[-2], state[-1], slab)
        tau2 = math.exp(2 * state[-2])
        for j in range(len(naive)):
            out[j] += slab[j] * (rest[j] * tau2 + state[-3] * variance[j]) / (tau2 + variance[j])


@kernel
def _move(
    particles: Floats,
    naive: Floats,
    design: Floats,
    variance: Floats,
    null: Bools,
    limit: float,
    rng: np.random.Generator,
) -> None:
    """One sweep over each particle. The last row of ``design`` is scratch, for the slab flags."""
    size, rank = len(naive), len(design) - 1
    work = np.zeros((5, size))
    rest, slab, trial, precision, weighted = work[0], work[1], work[2], work[3], work[4]
    normal, solution = np.zeros((rank + 1, rank + 1)), np.zeros((rank + 1, 2))
    moved = np.zeros((1, rank + 1))[0]
    for p in range(len(particles)):
        state = particles[p]
        w = state[:rank]
        _effects(w, naive, design, rest)

        # The mixture's parameters, by a random walk of random size with the flags summed out.
        mu, log_tau, pi = state[-3], state[-2], state[-1]
        current = _log_likelihood(rest, variance, null, mu, log_tau, pi, slab)
        stride = size ** (-0.7 * rng.random())
        new_mu = mu + stride * rng.standard_normal()
        new_log_tau = log_tau + stride * rng.standard_normal()
        new_pi = abs((pi + stride * rng.standard_normal() / 2 + 1) % 2 - 1)
        gain = _log_likelihood(rest, variance, null, new_mu, new_log_tau, new_pi, trial) - current
        gain += (mu**2 + log_tau**2 - new_mu**2 - new_log_tau**2) / 2
        chances = slab
        if math.log(rng.random()) < gain:
            state[-3], state[-2], state[-1] = new_mu, new_log_tau, new_pi
            chances = trial

        # Given which effects are non-zero, w and mu are a weighted regression.
        tau2 = math.exp(2 * state[-2])
        for j in range(size):
            design[rank, j] = 1.0 if rng.random() < chances[j] else 0.0
            precision[j] = 1 / (variance[j] + design[rank, j] * tau2)
        # Given a precision drawn from Gamma(rank / 2, |w|² / 2), the prior of w is Gaussian
        # times |w|² (with one factor, |w|) on the ball.
        length = dot(w, w)
        ridge = 0.0
        for _ in range(rank):
            ridge += rng.standard_normal() ** 2 / length
        for f in range(rank + 1):
            for j in range(size):
                weighted[j] = precision[j] * design[f, j]
            for g in range(f + 1):
                normal[f, g] = dot(weighted, design[g])
            normal[f, f] += ridge if f < rank else 1.0
            solution[f, 0] = dot(weighted, naive)
        cholesky(normal)
        solve_lower(normal, solution)
        for f in range(rank + 1):
            solution[f, 1] = rng.standard_normal()
        solve_upper(normal, solution)

        # Elliptical slice sampling (Murray, Adams and MacKay 2010) never leaves the ball.
        threshold = length * rng.random() ** (2 if rank == 1 else 1)
        angle = 2 * math.pi * rng.random()
        low, high = angle - 2 * math.pi, angle
        for _ in range(60):
            cosine, sine = math.cos(angle), math.sin(angle)
            for f in range(rank + 1):
                mean = solution[f, 0]
                moved[f] = mean + (state[f] - mean) * cosine + solution[f, 1] * sine
            if threshold < dot(moved[:rank], moved[:rank]) <= limit:
                for f in range(rank + 1):
                    state[f] = moved[f]
                break
            low, high = (angle, high) if angle < 0 else (low, angle)
            angle = low + (high - low) * rng.random()


class _Population:
    def __init__(self, naive: Floats, loadings: Floats, null: Bools, limit: float, seed: int):
        size, rank = loadings.shape
        self.naive, self.null, self.limit = naive, null, limit
        self.design = np.vstack([loadings.T, np.zeros(size)]).copy(order="C")
        self.rng = np.random.default_rng([seed, 3])
        count = int(np.clip(4e6 / (size * (rank**2 / 8 + 40)), 600, 2000))
        direction = self.rng.standard_normal((count, rank))
        length = np.sqrt(
            limit * self.rng.random(count) ** (1 + (rank == 1)) / squared_norms(direction)
        )
        mixture = [self.rng.standard_normal((count, 2)), self.rng.random((count, 1))]
        self.particles = np.hstack([direction * length[:, None], *mixture])
        self.blocks = spans(count, 1, -(-count // 4))
        self.rngs = self.rng.spawn(len(self.blocks))

    def score(self, variance: Floats, every: int = 1) -> Floats:
        particles = np.ascontiguousarray(self.particles[::every])
        out = np.empty(len(particles))
        _score(particles, self.naive, self.design, variance, self.null, out)
        return out

    def move(self, variance: Floats, sweeps: int) -> None:
        def of_block(index: int) -> None:
            particles, design = self.particles[self.blocks[index]], self.design.copy()
            for _ in range(sweeps):
                _move(
                    particles, self.naive, design, variance, self.null, self.limit, self.rngs[index]
                )

        map_blocks(of_block, range(len(self.blocks)))

    def resample(self, log_weights: Floats) -> None:
        edges = np.cumsum(np.exp(log_weights - log_weights.max()))
        marks = (np.arange(len(edges)) + self.rng.random()) / len(edges) * edges[-1]
        self.particles = self.particles[np.searchsorted(edges, marks)]


def _effective_share(log_weights: Floats) -> float:
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.mean() ** 2 / (weights**2).mean())


def _anneal(population: _Population, variance: Floats, n_draws: int) -> Floats:
    design = population.design
    extra = 100 * len(variance) * (1 + population.limit * squared_norms(design.T).max())
    current: Floats = np.zeros(len(population.particles))
    every = len(current) // 200
    while extra:
        for ratio in (0.1, 0.3, 0.5, 0.65, 0.75, 0.83, 0.9, 0.95):
            proposed = max((extra + variance.min()) * ratio - variance.min(), 0.0)
            gains = population.score(variance + proposed, every) - current[::every]
            if _effective_share(gains) >= _KEPT_SHARE:
                break
        extra = proposed
        population.resample(population.score(variance + extra) - current)
        population.move(variance + extra, 3)
        current = population.score(variance + extra)
    draws = []
    for _ in range(-(-n_draws // len(current))):
        population.move(variance, 2)
        draws.append(population.particles.copy())
    return population.rng.permutation(np.vstack(draws))[:n_draws]


def sample_confounding(
    naive: Floats,
    loadings: Floats,
    variance: Floats,
    null: Bools,
    limit: float,
    n_draws: int,
    seed: int,
    known: tuple[Floats, Floats] | None = None,
) -> Posterior:
    """Sample the posterior of ``w``.

    The causes must be on a common scale, with a common orientation. ``known`` is further evidence
    on w, as ``known[0] ~ N(known[1] @ w, I)``.
    """
    if not loadings.size or not limit:
        return Posterior(np.zeros((n_draws, loadings.shape[1])), naive, 0.0)
    # In this form the problem is the same whatever the order, units and rotation it came in.
    order = np.argsort(-np.abs(naive), kind="stable")
    unit = (np.sqrt(np.mean(naive**2)) + np.sqrt(variance).mean()) * signs(naive[order[0]])
    naive, loadings, variance = (
        naive[order] / unit,
        loadings[order] / unit,
        variance[order] / unit**2,
    )
    rotation = np.linalg.svd(loadings, full_matrices=len(naive) < loadings.shape[1])[2].T
    rotation = rotation * signs(naive @ loadings @ rotation)
    rows = [naive, loadings, variance, null[order]]
    if known:
        # Each such row is one more null cause. Its scale only decides when the path lets it speak.
        size = np.sqrt(np.median(variance))
        more = [
            known[0] * size,
            known[1] * size,
            np.full(len(known[0]), size**2),
            np.ones(len(known[0]), dtype=bool),
        ]
        rows = [np.concatenate(pair) for pair in zip(rows, more, strict=True)]
    population = _Population(settled(rows[0]), settled(rows[1] @ rotation), rows[3], limit, seed)
    variance = np.exp(settled(np.log(rows[2])))
    draws, totals = _anneal(population, variance, n_draws), np.zeros(len(variance))
    _add_mean_effects(draws, population.naive, population.design, variance, population.null, totals)
    w = draws[:, :-3] @ rotation.T
    bias = w @ loadings.T
    clarity = squared_norms(bias.mean(axis=0)) / max(squared_norms(bias).mean(), 1e-300)
    mean = totals[: len(naive)] / n_draws
    return Posterior(w, (mean * unit)[np.argsort(order)], float(clarity))
