"""Every analysis, factor model and report at a small size, a large one, and ten times that.

Each row is measured in a process of its own, so that its peak memory is its own.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.csv
import recommender
import scipy.sparse
from timing import best_of, command, record, with_peak

import deconfounder as dc
from deconfounder import factors, simulate


def with_gaps(n):
    made = simulate.many_outcomes(n, n_outcomes=40, rank=3)
    values = made.data[made.roles["outcomes"]]
    made.data[values.columns] = values.mask(
        np.random.default_rng(0).random(values.shape) < 0.03 * (np.arange(40) < 8)
    )
    return made


def with_covariates(n):
    made, rng = simulate.many_outcomes(n), np.random.default_rng(0)
    measured = {f"x_{at}": rng.normal(size=n) for at in range(60)}
    data = made.data.assign(**measured, x_village=[f"v{v}" for v in rng.integers(n // 20, size=n)])
    roles = {"treatment": "treatment", "outcome": "outcome_1", "covariates": ["x_*"]}
    return simulate.Simulation(
        data=data, roles=roles, effects=made.effects, confounders=made.confounders
    )


TABLES = [
    ("many_outcomes", "rows", (700, 70_000), simulate.many_outcomes),
    (
        "many_outcomes",
        "outcomes of 400 rows",
        (60, 1500),
        lambda n: simulate.many_outcomes(400, n_outcomes=n, rank=4),
    ),
    ("many_outcomes", "rows with gaps", (700, 7000), with_gaps),
    ("many_causes", "rows", (700, 30_000), simulate.many_causes),
    (
        "many_causes",
        "causes of 3,000 rows",
        (12, 40),
        lambda n: simulate.many_causes(3000, n_causes=n, rank=3),
    ),
    *(
        (
            "many_causes",
            f"rows of {width} {kind} causes",
            (300, 2000),
            partial(simulate.many_causes, n_causes=width, model=model),
        )
        for kind, model, width in [
            ("binary", "binary", 40),
            ("count", "counts", 25),
            ("clustered", "mixture", 12),
        ]
    ),
    ("sensitivity", "rows, 60 covariates and villages", (700, 20_000), with_covariates),
    (
        "control_outcomes",
        "rows, 60 controls",
        (700, 15_000),
        partial(simulate.control_outcomes, n_controls=60),
    ),
    ("proximal", "rows", (700, 100_000), partial(simulate.proximal, rank=2)),
    ("panel", "units, 40 periods", (25, 120), lambda n: simulate.panel(n, 40, n_treated=n // 20)),
    ("calibrate", "controls", (30, 700), simulate.calibrate),
]


def row(job, sizes, measure):
    """``measure`` gives the function's seconds and peak, the command's seconds, and the floor."""
    sizes = (*sizes, 10 * sizes[1])
    # The first call pays for imports, and for loading or compiling kernels.
    found = [measure(size) for size in (sizes[0], *sizes)][1:]
    cells = [
        f"{own:.{2 if own < 10 else 3}g}" + (f" ({whole:.1f})" if whole else "")
        for own, _, whole, _ in found
    ]
    own, peak, _, floor = found[-1]
    counts = ", ".join(f"{size:,}" for size in sizes)
    record("growth", job.format(counts), *cells, own / found[1][0], peak, floor)


def timed(function, words=(), floor=None):
    seconds, peak, _ = with_peak(function)
    return seconds, peak, words and command(*words)[0], best_of(floor, 2)[0] if floor else ""


def written(frame):
    """A CSV file, and how to read it."""
    pyarrow.csv.write_csv(pyarrow.table(frame.round(6)), "data.csv")
    return partial(pyarrow.csv.read_csv, "data.csv")


def reported(result):
    result.save("result.dcf")
    words = "show", "result.dcf", "--report", "report.html"
    return timed(partial(result.report, "report.html"), words)


def table_analysis(name, make, size):
    made, words = make(size), [name.replace("_", "-"), "data.csv"]
    for role, names in made.roles.items():
        names = [names] if isinstance(names, str) else list(names)
        words += [
            f"--{role.replace('_', '-')}",
            *(names if len(names) < 9 else [names[0][:-1] + "*"]),
        ]
    return timed(partial(getattr(dc, name), made.data, **made.roles), words, written(made.data))


def table_report(name, make, size):
    made = make(size)
    return reported(getattr(dc, name)(made.data, **made.roles))


def ratings(step, count):
    log = recommender.simulate(max(count // 150, 300), int(3.5 * count**0.5), count)
    floor = written(log)
    if step == "fit":
        return timed(partial(dc.recommender, log), ("recommender", "fit", "data.csv"), floor)
    result = dc.recommender(log, rank=10, penalty=0.33)
    if step == "report":
        return reported(result)
    result.save("result.dcf")
    words = "recommender", "recommend", "result.dcf", "--out", "best.csv"
    return timed(result.recommend, words)


def genome(step, n_variants):
    simulate.gwas(600, n_variants, model="spatial", causal=50 / n_variants).write("study")
    if step == "report":
        return reported(dc.gwas("study", "study.pheno", method="pca"))

    def floor():
        tabs = pyarrow.csv.ParseOptions(delimiter="\t")
        return np.fromfile("study.bed", np.uint8), pyarrow.csv.read_csv("study.bim", None, tabs)

    if step == "ancestry":
        return timed(partial(dc.ancestry, "study"), ("ancestry", "study"), floor)
    words = "gwas", "study", "--phenotype", "study.pheno", "--out", "scan.tsv"
    return timed(partial(dc.gwas, "study", "study.pheno"), words, floor)


def graph(n_nodes):
    """Each node has two earlier ones as parents, and the first is hidden."""
    rng = np.random.default_rng(0)
    arrows = [f"v{up} -> v{at}" for at in range(2, n_nodes) for up in rng.choice(at, 2, False)]
    text = "; ".join(
        [*arrows, *(f"v{at} -> {end}" for at in range(0, n_nodes, 5) for end in "ty"), "t -> y"]
    )
    Path("graph.txt").write_text(text)
    words = "identify", "graph.txt", "--treatment", "t", "--outcome", "y", "--hidden", "v0"
    return timed(lambda: dc.Graph(text, hidden="v0").identify("t", "y"), words)


def causes(model, width):
    return lambda n: (
        simulate.many_causes(n, n_causes=width, model=model).data.iloc[:, :width].to_numpy(float)
    )


def sparse_counts(n):
    log = recommender.simulate(n, 3000, 30 * n)
    return scipy.sparse.csr_array((log["rating"], (log["user"], log["item"])))


def genotypes(n_variants):
    return simulate.gwas(700, n_variants, model="admixture").counts().astype(float)


MODELS = [
    (factors.FactorAnalysis(rank=4), "rows of 70", (500, 50_000), causes("linear", 70)),
    (factors.PPCA(rank=4), "columns of 300 rows", (100, 3000), lambda n: causes("linear", n)(300)),
    (factors.GaussianMixture(rank=3), "rows of 15", (500, 10_000), causes("mixture", 15)),
    (factors.QuadraticFactorModel(rank=1), "rows of 6", (500, 5000), causes("quadratic", 6)),
    (factors.LogisticFactorAnalysis(rank=3), "rows of 50", (300, 2000), causes("binary", 50)),
    (factors.LogisticFactorAnalysis(rank=2), "variants of 700", (1000, 7000), genotypes),
    (factors.Admixture(rank=3), "variants of 700", (1000, 7000), genotypes),
    (factors.PoissonFactorization(rank=10), "sparse rows", (500, 10_000), sparse_counts),
    (factors.DeepExponentialFamily(rank=10), "sparse rows", (500, 10_000), sparse_counts),
]


def on_matrix(function, rank, make, size):
    """The floor is one product of the data with the factors, and one back."""
    data = make(size)
    thin = np.ones((data.shape[1], rank))
    return timed(partial(function, data), floor=lambda: data.T @ (data @ thin))


JOBS = [
    *(
        (f"`{name}`: {{}} {unit}", sizes, partial(table_analysis, name, make))
        for name, unit, sizes, make in TABLES
    ),
    ("`gwas`: {} variants of 600 people", (5000, 100_000), partial(genome, "scan")),
    ("`ancestry`: {} variants of 600 people", (5000, 50_000), partial(genome, "ancestry")),
    ("`recommender`: {} ratings", (10_000, 100_000), partial(ratings, "fit")),
    ("`recommend` for all users: {} ratings", (10_000, 100_000), partial(ratings, "recommend")),
    ("`identify`: {} nodes", (8, 25), graph),
    *(
        (
            f"`{type(model).__name__}`: {{}} {unit}",
            sizes,
            partial(on_matrix, model.fit, model.rank, make),
        )
        for model, unit, sizes, make in MODELS
    ),
    (
        "`choose_rank`: {} rows of 70",
        (500, 20_000),
        partial(on_matrix, dc.choose_rank, 4, causes("linear", 70)),
    ),
    (
        "`check`: {} rows of 70",
        (500, 20_000),
        partial(
            on_matrix, partial(dc.check, factors.FactorAnalysis(rank=2)), 2, causes("linear", 70)
        ),
    ),
    *(
        (f"Report of `{name}`: {{}} {unit}", sizes, partial(table_report, name, make))
        for name, unit, sizes, make in (TABLES[1], TABLES[4], *TABLES[-5:])
    ),
    ("Report of `gwas`: {} variants", (5000, 50_000), partial(genome, "report")),
    ("Report of `recommender`: {} ratings", (10_000, 100_000), partial(ratings, "report")),
]

if __name__ == "__main__":
    if sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            row(*JOBS[int(sys.argv[1])])
    else:
        for at in range(len(JOBS)):
            subprocess.run([sys.executable, __file__, str(at)], check=True)
