"""Choose settings by their error on ratings that were held out of the log."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from deconfounder.numerics.arrays import Bools
from deconfounder.report.progress import announce

# A neighbour must lower the loss by this share, or the search would wander over flat ground.
_LEAST_GAIN = 1e-4


@dataclass(frozen=True, kw_only=True)
class RatingSettings:
    """Penalties are on squares, for ratings of unit variance unless the model is the thesis's."""

    rank: int
    penalty: float  # on the factors
    intercept_penalty: float = 4.0
    user_slope_penalty: float = 300.0  # on a user's slopes for the items' exposure factors
    item_slope_penalty: float = 300.0
    exposure_rank: int = 10  # of algorithm 7.1


Grids = Mapping[str, Sequence[float]]


def held_out(count: int, seed: int, most: int = 5) -> list[Bools]:
    """Disjoint fifths of the ratings: all five of a small log, and one of a large log."""
    folds = np.random.default_rng(seed).permutation(np.arange(count, dtype=np.int32))
    # Beyond 200,000 held-out ratings, it is better to stay close to the size of the final fit.
    folds %= max(5, count // 200_000)
    return [folds == fold for fold in range(min(max(200_000 // count, 1), most, count))]


def search(
    loss: Callable[[RatingSettings], float], start: RatingSettings, grids: Grids, stage: str
) -> tuple[RatingSettings, float]:
    """Step one setting at a time along its grid while the loss falls, until none can."""
    tried: dict[RatingSettings, float] = {}

    def known(settings: RatingSettings) -> float:
        if settings not in tried:
            announce(f"{stage}: trial {len(tried) + 1}")
            tried[settings] = loss(settings)
        return tried[settings]

    best, before = start, None
    while best != before:
        before = best
        for name, grid in grids.items():
            here = getattr(best, name)
            for ahead in ([v for v in grid if v < here][::-1], [v for v in grid if v > here]):
                for value in ahead:
                    trial = replace(best, **{name: value})  # type: ignore[arg-type]
                    if not known(trial) < known(best) - _LEAST_GAIN * abs(known(best)):
                        break
                    best = trial
                if getattr(best, name) != here:
                    break
    return best, known(best)


def open_choices(
    start: RatingSettings,
    grids: Grids,
    shape: tuple[int, int],
    rank: int | None,
    penalty: float | None,
) -> tuple[RatingSettings, Grids]:
    """The start and the grids, given the user's choices. A given penalty fixes the others too."""
    ranks = {
        name: sorted({min(int(value), *shape) for value in grid})
        for name, grid in grids.items()
        if name.endswith("rank")
    }
    start = replace(
        start,
        rank=min(start.rank, *shape) if rank is None else rank,
        penalty=start.penalty if penalty is None else penalty,
        exposure_rank=min(start.exposure_rank, *shape),
    )
    return start, {
        name: ranks.get(name, grid)
        for name, grid in grids.items()
        if (name != "rank" or rank is None) and (name in ranks or penalty is None)
    }
