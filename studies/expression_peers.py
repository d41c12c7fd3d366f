"""Run the peers of expression.py in programs of their own, and keep their answers.

PyDESeq2's interpreter imports this file too, so it needs only numpy and pandas.
"""

import hashlib
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).resolve().parent
COLUMNS = ["estimate", "low", "high", "q"]
# The first genes of every run have no effect.
NULLS = 100
METHODS = {
    "limma": ["limma", "sva", "true batches"],
    "ruv": ["RUV-4", "RUV-4 rsvar", "RUVrinv", "RUVrinv rsvar"],
    "pydeseq2": ["PyDESeq2"],
}


@dataclass
class Run:
    """What the methods see. ``values`` is samples by genes."""

    name: str
    seed: int
    values: np.ndarray
    treatment: np.ndarray
    batch: np.ndarray | None
    counts: bool

    def methods(self, program):
        applies = {"true batches": self.batch is not None, "PyDESeq2": self.counts}
        return [method for method in METHODS[program] if applies.get(method, True)]

    @cached_property
    def _digest(self):
        data = np.c_[self.treatment, self.values].astype(np.float32)
        return hashlib.sha256(data.tobytes()).hexdigest()[:8]

    def path(self, cache, method):
        """It names the data too, so that a changed setting never meets an old answer."""
        setting = re.sub(r"\W+", "-", self.name)
        return cache / setting / f"{self.seed}-{self._digest}-{method}.npy"

    def write(self, folder):
        folder.mkdir()
        self.values.astype(float).tofile(folder / "values.bin")
        samples = pd.DataFrame({"t": self.treatment, "batch": self.batch}).dropna(axis=1)
        samples.to_csv(folder / "samples.txt", index=False)
        facts = {"genes": self.values.shape[1], "nulls": NULLS, "counts": int(self.counts)}
        pd.DataFrame([facts]).to_csv(folder / "run.txt", index=False)


def installed(rscript, ruv_rscript, python):
    """The command of each program that is there, to which a folder of runs is added."""
    script = HERE / "expression_peers.R"
    call = f"import runpy, sys; runpy.run_path({__file__!r})['with_pydeseq2'](sys.argv[1])"
    programs = {
        "limma": (rscript, ["-e", "library(sva); library(edgeR)"], [script, "limma"]),
        "ruv": (ruv_rscript, ["-e", "library(ruv)"], [script, "ruv"]),
        "pydeseq2": (python, ["-c", "import pydeseq2"], ["-c", call]),
    }
    commands = {}
    for name, (program, check, words) in programs.items():
        try:
            subprocess.run([program, *check], check=True, capture_output=True)
            commands[name] = [program, *words]
        except (OSError, subprocess.CalledProcessError):
            print(f"{program} cannot run {', '.join(METHODS[name])}: only cached answers are used.")
    return commands


def fill(cache, program, command, runs):
    """One process answers all the runs that the cache lacks. A failure is kept as all NaN."""
    runs = [
        run for run in runs if not all(run.path(cache, m).exists() for m in run.methods(program))
    ]
    if not runs:
        return
    with tempfile.TemporaryDirectory() as temporary:
        folders = [Path(temporary, str(number)) for number in range(len(runs))]
        for run, folder in zip(runs, folders, strict=True):
            run.write(folder)
        child = subprocess.run([*command, temporary], capture_output=True, text=True)
        if child.returncode:
            sys.exit(f"{program} stopped:\n{child.stderr[-2000:]}")
        for run, folder in zip(runs, folders, strict=True):
            for method in run.methods(program):
                table = np.full((run.values.shape[1], len(COLUMNS)), np.nan, np.float32)
                if (file := folder / f"{method}.csv").exists():
                    table[:] = pd.read_csv(file)[COLUMNS]
                path = run.path(cache, method)
                path.parent.mkdir(parents=True, exist_ok=True)
                np.save(partial := path.with_suffix(".partial.npy"), table)
                partial.replace(path)
    print(f"{program}: {len(runs)} runs of seed {runs[0].seed}", file=sys.stderr, flush=True)


def cached(cache, run, program):
    """Each method's table, with a row for every gene."""
    paths = {method: run.path(cache, method) for method in run.methods(program)}
    return {
        method: pd.DataFrame(np.load(path), columns=COLUMNS, dtype=float)
        for method, path in paths.items()
        if path.exists()
    }


def with_pydeseq2(runs):
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.default_inference import DefaultInference
    from pydeseq2.ds import DeseqStats

    options = {"inference": DefaultInference(n_cpus=1), "quiet": True}
    for folder in Path(runs).iterdir():
        samples = pd.read_csv(folder / "samples.txt")[["t"]].astype(str).rename(index=str)
        values = np.fromfile(folder / "values.bin").reshape(len(samples), -1).astype(int)
        counts = pd.DataFrame(values, samples.index).rename(columns=str)
        model = DeseqDataSet(
            counts=counts.loc[:, counts.sum() >= 10], metadata=samples, design="~t", **options
        )
        model.deseq2()
        tests = DeseqStats(model, contrast=["t", "1", "0"], **options)
        tests.summary()
        table = tests.results_df.reindex(counts.columns)
        estimate, half = table["log2FoldChange"], 1.96 * table["lfcSE"]
        columns = estimate, estimate - half, estimate + half, table["padj"]
        pd.concat(columns, axis=1, keys=COLUMNS).to_csv(folder / "PyDESeq2.csv", index=False)
