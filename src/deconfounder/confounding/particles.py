"""The posterior of ``model`` by sequential Monte Carlo, for up to a few hundred effects.

It has several modes. The path adds noise to ``naive`` and takes it away again: each stage is then
the same model, and has the same Gibbs moves. A particle holds ``w``, two standard normals and
two uniforms that make the effects' prior, and the strength.
"""

import math

import numpy as np
from scipy.special import logsumexp

from deconfounder.confounding.model import PARETO_INDEX, Fit, Prior, Rows
from deconfounder.numerics.arrays import Floats, squared_norms
from deconfounder.numerics.blocks import map_blocks, spans
from deconfounder.numerics.compiled import (
    assign,
    cholesky,
    dot,
    exponential,
    inlined,
    kernel,
    solve_lower,
    solve_upper,
)

_KEPT_SHARE = 0.7  # of the particles' effective number, at each stage
_TAIL = 5  # the entries of a particle that follow w
# The rows of a table of the effects, and of a kernel's scratch space.
_NAIVE, _VARIANCE, _LOADING_VARIANCE, _FREE = range(4)
_PLUS, _MINUS, _DENSITY = range(3)


@inlined
def _mixture(tail: Floats) -> tuple[float, float, float, float]:
    """mu, tau², pi, and the slab's share at +mu."""
    mu, pi = tail[0] if tail[3] > 0.5 else 0.0, max(1.5 * tail[2] - 0.5, 0.0)
    return mu, tail[1] ** 2, pi, 1.0 if tail[3] < 0.75 else 0.5


@kernel
def _log_likelihood(rest: Floats, table: Floats, tail: Floats, limit: float, out: Floats) -> float:
    """Of the effects ``rest``. Their chances of being in each half of the slab go to ``out``."""
    mu, tau2, pi, share = _mixture(tail)
    strength, total = min(tail[4], limit), 0.0
    for j in range(len(rest)):
        narrow = table[_VARIANCE, j] + strength * table[_LOADING_VARIANCE, j]
        free = table[_FREE, j]
        wide = narrow + tau2 * free
        spike = -(rest[j] ** 2) / (2 * narrow)
        plus = -((rest[j] - mu * free) ** 2) / (2 * wide)
        minus = -((rest[j] + mu * free) ** 2) / (2 * wide)
        top = max(spike, max(plus, minus))
        slab = (1 - pi) / math.sqrt(wide)
        plus = slab * share * exponential(plus - top)
        minus = slab * (1 - share) * exponential(minus - top)
        density = pi / math.sqrt(narrow) * exponential(spike - top) + plus + minus
        out[_PLUS, j], out[_MINUS, j] = free * plus / density, free * minus / density
        out[_DENSITY, j] = density
        total += top
    # One logarithm serves many terms.
    product = 1.0
    for j in range(len(rest)):
        product *= out[_DENSITY, j]
        if not 1e-200 < product < 1e200:
            total += math.log(product)
            product = 1.0
    return total + math.log(product)


@kernel
def _effects(w: Floats, table: Floats, design: Floats, rest: Floats) -> None:
    assign(rest, table[_NAIVE])
    for f in range(len(w)):
        for j in range(len(rest)):
            rest[j] -= w[f] * design[f, j]


@kernel
def _score(
    particles: Floats, table: Floats, design: Floats, limit: float, out: Floats, sums: Floats
) -> None:
    """Each particle's log likelihood. The effects' conditional means are added to ``sums``."""
    rest, chances = np.zeros((1, table.shape[1]))[0], np.zeros((3, table.shape[1]))
    for p in range(len(particles)):
        tail = particles[p, -_TAIL:]
        _effects(particles[p, :-_TAIL], table, design, rest)
        out[p] = _log_likelihood(rest, table, tail, limit, chances)
        (mu, tau2, _, _), strength = _mixture(tail), min(tail[4], limit)
        for j in range(len(sums)):
            noise = table[_VARIANCE, j] + strength * table[_LOADING_VARIANCE, j]
            plus, minus = chances[_PLUS, j], chances[_MINUS, j]
            pull = (plus + minus) * rest[j] * tau2 + (plus - minus) * mu * noise
            sums[j] += pull / (tau2 + noise)


@inlined
def _reflected(share: float) -> float:
    return abs((share + 1) % 2 - 1)


@kernel
def _log_radial(length: float, rank: int, is_odds: bool) -> float:
    """What the priors of |w|² and of the strength leave beside a Gaussian density of w."""
    power = 0.5 if rank == 1 else 1.0
    return (power + PARETO_INDEX) * math.log(length) - is_odds * (power + 1) * math.log1p(length)


@kernel
def _move(
    particles: Floats,
    table: Floats,
    design: Floats,
    limit: float,
    is_odds: bool,
    rng: np.random.Generator,
) -> None:
    """One sweep over each particle. The last row of ``design`` is scratch, for the slab's signs."""
    size, rank = table.shape[1], len(design) - 1
    work = np.zeros((3, size))
    rest, precision, weighted = work[0], work[1], work[2]
    held, trial = np.zeros((3, size)), np.zeros((3, size))
    normal, solution = np.zeros((rank + 1, rank + 1)), np.zeros((rank + 1, 2))
    moved, proposal = np.zeros((1, rank + 1))[0], np.zeros((1, _TAIL))[0]
    for p in range(len(particles)):
        state = particles[p]
        w, tail = state[:rank], state[rank:]
        _effects(w, table, design, rest)
        length = dot(w, w)

        # The mixture's parameters, by a random walk of random size with the labels summed out.
        current = _log_likelihood(rest, table, tail, limit, held)
        stride = size ** (-0.7 * rng.random())
        for at in range(2):
            proposal[at] = tail[at] + stride * rng.standard_normal()
            proposal[at + 2] = _reflected(tail[at + 2] + stride * rng.standard_normal() / 2)
        proposal[4] = length * rng.random() ** (-1 / PARETO_INDEX) if p % 2 else tail[4]
        gain = _log_likelihood(rest, table, proposal, limit, trial) - current
        gain += (dot(tail[:2], tail[:2]) - dot(proposal[:2], proposal[:2])) / 2
        chances = held
        if math.log(rng.random()) < gain:
            assign(tail, proposal)
            chances = trial
        if not rank:
            continue

        # Given the labels, w and mu are a weighted regression.
        (mu, tau2, _, _), strength = _mixture(tail), min(tail[4], limit)
        for j in range(size):
            draw = rng.random()
            side = 1.0 * (draw < chances[_PLUS, j]) - (1 - draw < chances[_MINUS, j])
            noise = table[_VARIANCE, j] + strength * table[_LOADING_VARIANCE, j]
            precision[j], design[rank, j] = 1 / (noise + abs(side) * tau2), side * (mu != 0)
        # Given a precision drawn from Gamma(rank / 2, |w|² / 2), the prior of w is Gaussian but
        # for a function of its length.
        ridge = 0.0
        for _ in range(rank):
            ridge += rng.standard_normal() ** 2 / length
        for f in range(rank + 1):
            for j in range(size):
                weighted[j] = precision[j] * design[f, j]
            for g in range(f + 1):
                normal[f, g] = dot(weighted, design[g])
            normal[f, f] += ridge if f < rank else 1.0
            solution[f, 0] = dot(weighted, table[_NAIVE])
        cholesky(normal)
        solve_lower(normal, solution)
        for f in range(rank + 1):
            solution[f, 1] = rng.standard_normal()
        solve_upper(normal, solution)

        # Elliptical slice sampling (Murray, Adams and MacKay 2010) never leaves the ball.
        threshold = _log_radial(length, rank, is_odds) + math.log(rng.random())
        angle = 2 * math.pi * rng.random()
        low, high = angle - 2 * math.pi, angle
        for _ in range(60):
            cosine, sine = math.cos(angle), math.sin(angle)
            for f in range(rank + 1):
                mean = solution[f, 0]
                moved[f] = mean + (state[f] - mean) * cosine + solution[f, 1] * sine
            length = dot(moved[:rank], moved[:rank])
            if length <= strength and _log_radial(length, rank, is_odds) > threshold:
                assign(state, moved)
                break
            low, high = (angle, high) if angle < 0 else (low, angle)
            angle = low + (high - low) * rng.random()


class _Population:
    def __init__(self, rows: Rows, prior: Prior, count: int, rng: np.random.Generator):
        size, rank = rows.loadings.shape
        self.rows, self.prior, self.rng = rows, prior, rng
        self.design = np.vstack([rows.loadings.T, np.zeros(size)]).copy(order="C")
        direction = rng.standard_normal((count, rank))
        length = prior.quantiles(rng.random(count), rank) * bool(rank)
        w = direction * np.sqrt(length / (squared_norms(direction) + 1e-300))[:, None]
        strength = length * rng.random(count) ** (-1 / PARETO_INDEX)
        mixture = [rng.standard_normal((count, 2)), rng.random((count, 2))]
        self.particles = np.column_stack([w, *mixture, strength])
        self.blocks = spans(count, 1, -(-count // 4))
        self.rngs = rng.spawn(len(self.blocks))

    def _table(self, extra: float) -> Floats:
        rows = self.rows
        return np.array([rows.naive, rows.variance + extra, rows.loading_variance, ~rows.null])

    def score(self, extra: float, particles: Floats, sums: Floats | None = None) -> Floats:
        out, sums = np.empty(len(particles)), np.zeros(0) if sums is None else sums
        particles = np.ascontiguousarray(particles)
        _score(particles, self._table(extra), self.design, self.prior.limit, out, sums)
        return out

    def move(self, extra: float, sweeps: int) -> None:
        table = self._table(extra)

        def of_block(index: int) -> None:
            particles, design = self.particles[self.blocks[index]], self.design.copy()
            for _ in range(sweeps):
                _move(particles, table, design, *self.prior[:2], self.rngs[index])

        map_blocks(of_block, range(len(self.blocks)))

    def resample(self, log_weights: Floats) -> None:
        edges = np.cumsum(np.exp(log_weights - log_weights.max()))
        marks = (np.arange(len(edges)) + self.rng.random()) / len(edges) * edges[-1]
        self.particles = self.particles[np.searchsorted(edges, marks)]


def _effective_share(log_weights: Floats) -> float:
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.mean() ** 2 / (weights**2).mean())


def _anneal(population: _Population) -> float:
    """Take the particles from the prior to the posterior, and return the log evidence."""
    rows, count = population.rows, len(population.particles)
    floor, every = rows.variance.min(), max(count // 200, 1)
    extra = 10 * len(rows.naive) * (1 + population.prior.limit * squared_norms(rows.loadings).max())
    current, log_evidence = np.zeros(count), 0.0
    while extra:
        for ratio in (0.1, 0.3, 0.5, 0.65, 0.75, 0.83, 0.9):
            proposed = max((extra + floor) * ratio - floor, 0.0)
            gains = population.score(proposed, population.particles[::every]) - current[::every]
            if _effective_share(gains) >= _KEPT_SHARE:
                break
        extra = proposed
        gains = population.score(extra, population.particles) - current
        log_evidence += logsumexp(gains) - math.log(count)
        population.resample(gains)
        population.move(extra, 3)
        current = population.score(extra, population.particles)
    return log_evidence


def sample(rows: Rows, prior: Prior, n_draws: int, rng: np.random.Generator) -> Fit:
    size, rank = rows.loadings.shape
    count = int(np.clip(4e6 / (size * (rank**2 / 8 + 40)), 400, n_draws))
    population = _Population(rows, prior, count, rng)
    log_evidence, kept = _anneal(population), []
    for _ in range(-(-n_draws // count)):
        population.move(0.0, 2)
        kept.append(population.particles.copy())
    draws, sums = rng.permutation(np.vstack(kept))[:n_draws], np.zeros(size)
    population.score(0.0, draws, sums)
    return Fit(draws[:, :rank], np.minimum(draws[:, -1], prior.limit), sums / n_draws, log_evidence)
