"""Franks's slides: their simulation beside its rivals, and their figures for NHANES.

The simulation has 1,000 rows and a true R² of 0.5. Scores are over outcomes 3 to 9, which no row
takes as a null.
"""

import pandas as pd
from comparison import baselines, compared, scored_effects
from harness import DATA, command_line, replicated, show
from many_outcomes import SETTINGS, simulate
from regressions import least_squares

import deconfounder as dc

COVARIATES = ["age", "gender", "education"]


def replicate(setting, seed):
    simulation = simulate(setting, seed)
    data, truth = simulation.data, simulation.effects[2:-1]
    slides = dc.many_outcomes(data, **simulation.roles, method="published", rank=2, r2=0.5)
    default = dc.many_outcomes(data, **simulation.roles)
    nulls = list(simulation.effects.index.difference(truth.index))
    results = {
        "published: rank 2, R² 0.5": slides,
        "published, one null": slides.assuming(null_outcomes="outcome_1"),
        "default": default,
        "default, three nulls": default.assuming(null_outcomes=nulls),
    }
    tables = {name: result.effects.loc[truth.index] for name, result in results.items()}
    oracle = least_squares(data[truth.index], data["treatment"], simulation.confounders)
    return baselines(truth, tables["default"], [part[0] for part in oracle]) | {
        name: scored_effects(truth, table)
        | {"width of bounds": (table["bound_high"] - table["bound_low"]).mean()}
        for name, table in tables.items()
    }


def nhanes(data, rank):
    outcomes = list(data.columns.drop(["drinking", *COVARIATES]))
    result = dc.many_outcomes(
        data,
        treatment="drinking",
        outcomes=outcomes,
        covariates=COVARIATES,
        rank=rank,
        method="published",
        standardize=True,
    )
    effects, odds = result.effects, result.benchmarks["odds_observed"]
    correlation = result.residual_correlations.loc["hdl", "methylmercury"]
    figures = {
        "HDL": ("0.597399", effects.loc["hdl", "naive"]),
        "HDL's standard error": ("0.091917", effects.loc["hdl", "naive_se"]),
        "methylmercury": ("0.364096", effects.loc["methylmercury", "naive"]),
        "methylmercury's standard error": ("0.097244", effects.loc["methylmercury", "naive_se"]),
        "their residual correlation": ("0.0986225", correlation),
        "change in odds without age": ("3.5", odds["age"]),
        "change in odds without gender": ("1.5", odds["gender"]),
        "change in odds without education": ("1.5", odds["education"]),
    }
    table = pd.DataFrame.from_dict(figures, "index", columns=["slides", "here"])
    show(f"NHANES, at rank {result.rank}", table.rename_axis("figure").round(7))
    at_age = result.assuming(r2=result.benchmarks.loc["age", "r2"]).effects
    with_null = result.assuming(null_outcomes="methylmercury").effects
    ranges = {
        "no confounding": effects[["low", "high"]],
        "as strong as age": at_age[["bound_low", "bound_high"]],
        "the least that explains methylmercury": with_null[["low", "high"]],
    }
    text = {
        name: ends.map("{:.2f}".format).agg(" to ".join, axis=1) for name, ends in ranges.items()
    }
    show("Effects of light drinking, in standard deviations, by confounding", pd.DataFrame(text))


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--download", action="store_true", help="fetch NHANES from its authors")
    options, path = parser.parse_args(), DATA / "nhanes/nhanes.csv"
    for name, runs in replicated(replicate, {"dose": SETTINGS["slides, dose"]}, 40, options):
        show(f"The simulation, with a {name}: {len(runs)} runs", compared(runs))
    if options.download or path.exists():
        data = dc.datasets.nhanes() if options.download else pd.read_csv(path)
        nhanes(data, 1 if options.quick else "auto")
    else:
        print(f"\nNHANES was not run: it is not in {DATA}. Give --download to fetch it.")
