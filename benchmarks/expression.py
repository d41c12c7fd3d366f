"""An expression study against sva with limma, and a methylation study's size.

Each side's time is of the analysis alone, and its memory is of the whole process.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import DATA, beside, best_of, program, record, with_peak

import deconfounder as dc

SVA = """
library(sva); library(limma)
setwd(commandArgs(trailingOnly = TRUE))
design <- cbind(1, scan("treatment.txt"))
y <- matrix(readBin("values.bin", "double", file.size("values.bin") / 8), ncol = nrow(design))
set.seed(1)
seconds <- system.time({
  surrogates <- sva(y, design, design[, 1, drop = FALSE])$sv
  top <- topTable(eBayes(lmFit(y, cbind(design, surrogates))), 2, number = Inf, sort.by = "none")
})[["elapsed"]]
writeBin(top$logFC, "estimates.bin")
peak <- gsub("[^0-9]", "", grep("VmHWM", readLines("/proc/self/status"), value = TRUE))
cat("", seconds, as.numeric(peak) / 1e6)
"""


def bladder():
    """Samples by genes, and which are tumours."""
    file = np.load(DATA / "expression/bladder.npz")
    return file["y"].astype(float), 1 * (file["cancer"] == "Cancer")


def methylation(rows=1000, sites=450_000):
    """Ten hidden factors, of which the treatment follows one, and effects at 1% of the sites."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(rows, 10))
    treatment = 1 * (factors[:, 0] + rng.normal(size=rows) > 0)
    effects = rng.normal(0, 0.5, sites) * (rng.random(sites) < 0.01)
    weights = np.vstack([rng.normal(0, 0.3, (10, sites)), effects]).astype(np.float32)
    values = rng.standard_normal((rows, sites), np.float32)
    for row, causes in zip(values, np.c_[factors, treatment].astype(np.float32), strict=True):
        row += causes @ weights
    return values, treatment


def analysis(values, treatment):
    """Our call, ready to be timed."""
    samples = [f"sample {number}" for number in range(len(values))]
    genes = [f"gene {number}" for number in range(values.shape[1])]
    sheet = pd.DataFrame({"t": treatment}, samples)
    frame = pd.DataFrame(values.T, genes, samples, copy=False)
    return lambda: dc.many_outcomes(sheet, matrix=frame, treatment="t").effects.loc[genes]


def sva_with_limma(values, treatment):
    """Seconds, peak GB and the estimates."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        values.tofile(folder / "values.bin")
        np.savetxt(folder / "treatment.txt", treatment)
        (script := folder / "peer.R").write_text(SVA)
        printed = program(os.environ.get("RSCRIPT", "Rscript"), script, folder)[1]
        return *map(float, printed.split()[-2:]), np.fromfile(folder / "estimates.bin")


if __name__ == "__main__":
    study = bladder()
    theirs, their_peak, estimates = sva_with_limma(*study)
    ours = analysis(*study)
    _, peak, (seconds, effects) = with_peak(lambda: best_of(ours))
    agreement = np.corrcoef(effects["estimate"], estimates)[0, 1]
    accuracy = f"estimates correlate {agreement:.2f}; {peak:.2f} GB against {their_peak:.2f}"
    beside("Expression, 57 x 20,000", seconds, "sva with limma", theirs, 15, accuracy)
    before = with_peak(analysis(*methylation(sites=45_000)))[0]
    seconds, peak, _ = with_peak(analysis(*methylation()))
    job = "Methylation, 1,000 x 450,000"
    record("waiting", job, seconds, "a tenth of the sites", before, seconds / before, peak)
