"""What a person waits for, through the command."""

import os
import sys
import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from timing import DATA, best_of, command, program, record

import deconfounder as dc

OUTCOMES = "hdl methylmercury glucose potassium sodium iron lead ldl triglycerides cadmium"
NHANES = [
    *("many-outcomes", DATA / "nhanes/nhanes.csv", "--treatment", "drinking"),
    *("--outcomes", *OUTCOMES.split(), "--covariates", "age", "gender", "education"),
    *("--report", "report.html"),
]
TABLES = {
    "sensitivity": "--treatment treatment --outcome outcome_1",
    "many-outcomes": "--treatment treatment --outcomes outcome_*",
    "many-causes": "--causes outcome_* --outcome treatment",
}


def compare(job, measured, floor, their_seconds):
    record(
        "waiting", job, measured[0], floor, their_seconds, measured[0] / their_seconds, measured[1]
    )


def table(count, seed=0):
    rng, data = np.random.default_rng(seed), dc.simulate.many_outcomes(count, seed=seed).data
    return data.assign(age=rng.uniform(20, 80, count), site=rng.choice(list("nesw"), count)).round(
        6
    )


def start_up():
    pandas = program(sys.executable, "-c", "import pandas", repeats=5)[0]
    compare("`--help`", command("--help", repeats=5), "`import pandas`", pandas)
    cached = command(*NHANES, repeats=4)
    compare("NHANES, with the rank search and report", cached, "`import pandas`", pandas)
    os.environ["NUMBA_CACHE_DIR"] = "empty"
    compare("The same on the first run, which compiles", command(*NHANES), "later runs", cached[0])
    del os.environ["NUMBA_CACHE_DIR"]


def long_tables():
    """The median of three tables, since some by chance have a further rank to sample."""
    files = {count: [f"{count}_{seed}.csv" for seed in range(3)] for count in (1000, 1_000_000)}
    for count, names in files.items():
        for seed, name in enumerate(names):
            table(count, seed).to_csv(name, index=False)
    reading = best_of(lambda: pd.read_csv(files[1_000_000][0]))[0]
    for analysis, flags in TABLES.items():
        flags = [*flags.split(), "--covariates", "age", "site"]
        short, long = (
            np.median([command(analysis, name, *flags, repeats=2) for name in names], axis=0)
            for names in files.values()
        )
        floor = "1,000 rows, and `read_csv` three times"
        compare(f"`{analysis}`, a million rows", long, floor, short[0] + 3 * reading)


def streamed():
    part = pa.Table.from_pandas(table(500_000))
    with pyarrow.parquet.ParquetWriter("long.parquet", part.schema) as writer:
        for _ in range(40):
            writer.write_table(part, row_group_size=250_000)
    batches = pyarrow.parquet.ParquetFile("long.parquet").iter_batches
    reading = best_of(lambda: sum(map(len, batches())), 1)[0]
    flags = *TABLES["many-outcomes"].split(), "--covariates", "age", "site"
    measured = command("many-outcomes", "long.parquet", *flags)
    compare(
        "`many-outcomes`, 20 million rows of Parquet, streamed", measured, "reading it", reading
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        start_up()
        long_tables()
        streamed()
