"""Section 8.3 and figure 8.3: the effect of recommending one film, with all others as controls.

A user's share of dramas is the hidden confounder. It drives the recommendation (equation 8.37) and
the time spent on a film that each run picks at random (8.39); the effect is 1. The thesis's text
gives no values for the two strengths. MovieLens may not be passed on, so give your own copy of its
1M edition; without one, the log is simulated. Coat's log serves too, with women's coats for dramas.

That share is a function of the log itself. With --tastes the confounder is the trait behind it: the
simulated user's taste for drama, or the Coat shopper's gender.
"""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from comparison import baselines, compared, scored, scored_effects
from harness import DATA, command_line, replicated, show
from regressions import least_squares, ridge
from scipy.special import expit

import deconfounder as dc

EFFECT = 1.0
# The confounder's coefficients in the treatment's log odds and in the outcome's rate.
STRENGTHS = [(5, 5), (0, 5), (10, 5), (5, 20)]
GENRES = ["Drama", "Comedy", "Action", "Thriller", "Romance", "Horror"]


def write_stand_in(folder, n_users, n_films):
    """In MovieLens 1M's layout. Users rate about a tenth of the films, by taste and popularity."""
    rng = np.random.default_rng(0)
    shares = np.array([4, 3, 1, 1, 1, 1]) / 11
    genres = rng.choice(len(GENRES), n_films, p=shares)
    tastes = rng.dirichlet(6 * shares, n_users) / shares
    rates = (
        0.12 * rng.gamma(4, 1 / 4, (n_users, 1)) * tastes[:, genres] * rng.gamma(2, 0.5, n_films)
    )
    users, films = np.nonzero(rng.poisson(rates))
    stars = 1 + rng.binomial(4, 0.65, len(users))
    np.savetxt(folder / "ratings.dat", np.c_[users + 1, films + 1, stars, 0 * stars], "%d", "::")
    lines = (f"{at + 1}::Film {at + 1} (2000)::{GENRES[g]}\n" for at, g in enumerate(genres))
    (folder / "movies.dat").write_text("".join(lines))
    np.savetxt(folder / "tastes.txt", (tastes * shares)[np.unique(users), 0])


@cache
def read_log(folder, genre, tastes):
    """Users by films, with zero for no rating, and each user's confounder."""
    if (folder / "train.ascii").exists():
        ratings, coats, users = (
            np.loadtxt(folder / f"{name}.ascii")
            for name in ("train", "item_features", "user_features")
        )
        share = (ratings > 0) @ coats[:, 1] / (ratings > 0).sum(axis=1)
        # Both are halved or less, to vary about as much as the share of dramas does.
        return ratings, 0.4 * users[:, 1] if tastes else 0.5 * share
    layout = {"sep": "::", "header": None, "engine": "python", "encoding": "latin-1"}
    log = pd.read_csv(folder / "ratings.dat", **layout)
    ratings = log.pivot(index=0, columns=1, values=2).fillna(0)
    if tastes:
        return ratings.to_numpy(), np.loadtxt(folder / "tastes.txt")
    genres = pd.read_csv(folder / "movies.dat", index_col=0, **layout)[2]
    is_drama = genres[ratings.columns].str.contains(genre).to_numpy()
    rated = ratings.to_numpy() > 0
    return ratings.to_numpy(), rated[:, is_drama].sum(axis=1) / rated.sum(axis=1)


def synthetic_control(controls, treated, y):
    """Doudchenko and Imbens's regression on untreated users, with the ridge penalty alone."""
    donors, target = controls[~treated].T, controls[treated].mean(axis=0)
    return y[treated].mean() - ridge(donors, target, y[None, ~treated])[0][0]


def replicate(setting, seed):
    log, rank, (on_treatment, on_outcome) = setting
    (ratings, drama), rng = read_log(*log), np.random.default_rng(seed)
    film = rng.integers(ratings.shape[1])
    treated = rng.random(len(drama)) < expit(on_treatment * (drama - drama.mean()))
    y = rng.poisson(ratings[:, film] + EFFECT * treated + on_outcome * drama)
    controls = np.delete(ratings, film, axis=1)
    data = pd.DataFrame({"recommended": treated.astype(int), "time": y})
    roles = {"treatment": "recommended", "outcome": "time", "controls": controls}
    # A few large counts can look like codes for a missing value.
    roles["missing"] = {"time": []}
    default = dc.control_outcomes(data, **roles).effects
    thesis = roles | {"method": "published", "model": "poisson", "rank": rank}
    methods = {
        "published": dc.control_outcomes(data, **thesis, family="poisson").effects,
        "published, linear": dc.control_outcomes(data, **thesis).effects,
        "default": default,
    }
    return (
        baselines(EFFECT, default, least_squares(y, treated, drama))
        | {"synthetic control": scored(EFFECT, synthetic_control(controls, treated, y))}
        | {
            name: scored_effects(EFFECT, found) | {"width": (found["high"] - found["low"]).item()}
            for name, found in methods.items()
        }
    )


def main(options, folder):
    source = "Coat" if options.coat else "MovieLens" if options.movielens else "A simulated log"
    if not (options.movielens or options.coat):
        write_stand_in(folder, *((300, 60) if options.quick else options.size))
    log = (DATA / "coat" if options.coat else folder, options.genre, options.tastes)
    print("{}, of {:,} users and {:,} items.".format(source, *read_log(*log)[0].shape))
    rank = 5 if options.quick else options.rank
    settings = {f"strengths {a} and {b}": (log, rank, (a, b)) for a, b in STRENGTHS}
    for name, runs in replicated(replicate, settings, 24, options):
        show(f"{name}, {len(runs)} runs", compared(runs))


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--movielens", type=Path, help="the folder of ratings.dat and movies.dat")
    parser.add_argument("--genre", default="Drama", help="whose share is the confounder")
    parser.add_argument("--coat", action="store_true", help="use Coat's log")
    parser.add_argument("--tastes", action="store_true", help="confound by the hidden trait")
    parser.add_argument("--size", type=int, nargs=2, default=(1000, 300), help="users and films")
    parser.add_argument("--rank", type=int, default=35, help="of the published Poisson model")
    arguments = parser.parse_args()
    if arguments.tastes and arguments.movielens:
        parser.error("MovieLens does not record its users' tastes.")
    with TemporaryDirectory() as scratch:
        main(arguments, arguments.movielens or Path(scratch))
