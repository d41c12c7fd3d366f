"""Run the replicates of a study, and print its tables."""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

DATA = Path(
    os.environ.get("DECONFOUNDER_DATA", Path(__file__).resolve().parents[2] / "shared/data")
)


def against_truth(result, truth):
    """Squared errors and coverage over the effects of one result."""
    effects = result.effects.loc[truth.index]
    scores = {
        "naive RMSE": ((effects["naive"] - truth) ** 2).mean(),
        "RMSE": ((effects["estimate"] - truth) ** 2).mean(),
        "naive %": ((effects["naive"] - truth).abs() <= 1.96 * effects["naive_se"]).mean(),
        "interval %": truth.between(effects["low"], effects["high"]).mean(),
    }
    if "bound_low" in effects:
        scores["bounds %"] = truth.between(effects["bound_low"], effects["bound_high"]).mean()
    return scores


def discoveries(result, truth):
    """At a false discovery rate of 5%."""
    found = result.effects.loc[truth.index, "q"] <= 0.05
    if not truth.any():
        return {"any discovery %": found.any(), "discoveries": found.sum()}
    return {
        "false share %": (found & (truth == 0)).sum() / max(found.sum(), 1),
        "power %": found[truth != 0].mean(),
    }


def expression(name):
    """Samples by genes on a log scale, and each sample's batch where that is known."""
    file = np.load(DATA / f"expression/{name}.npz")
    values = file["y"].astype(float)
    if "batch" in file:
        return values, np.unique(file["batch"], return_inverse=True)[1]
    counts = values[:, np.median(values, axis=0) >= 10]
    return np.log2((counts + 0.5) / counts.sum(axis=1, keepdims=True) * 1e6), None


def command_line(description=None):
    """The options of every study, to which one may add its own."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--replicates", type=int)
    parser.add_argument("--only", default="", help="run the settings whose name holds this")
    parser.add_argument("--quick", action="store_true", help="two runs of the first setting")
    parser.add_argument("--workers", type=int, help="processes; by default one for each core")
    return parser


def replicated(replicate, settings, replicates, options):
    """Each setting's name, and a list of ``replicate(setting, seed)``.

    The count may be a function of the setting.
    """
    chosen = [(name, setting) for name, setting in settings.items() if options.only in name]
    if not chosen:
        raise SystemExit(f"No setting's name holds {options.only!r}: {'; '.join(settings)}.")
    if options.quick:
        chosen, replicates = chosen[:1], 2
    with ExitStack() as stack:
        apply = map
        if not options.quick and options.workers != 1:
            os.environ["OMP_NUM_THREADS"] = "1"
            apply = stack.enter_context(
                ProcessPoolExecutor(options.workers, get_context("spawn"))
            ).map
        for name, setting in chosen:
            count = options.replicates or (
                replicates(setting) if callable(replicates) else replicates
            )
            yield name, list(apply(replicate, [setting] * count, range(count)))


def percentage(shares):
    return f"{100 * shares.mean():.1f} ± {100 * shares.sem():.1f}"


def _summarise(scores):
    """Columns named RMSE hold squared errors, and those named % hold shares."""
    row = {"runs": len(scores)}
    for name, values in scores.items():
        if name.endswith("%"):
            row[name] = percentage(values)
        else:
            row[name] = f"{np.sqrt(values.mean()) if name.endswith('RMSE') else values.mean():.3g}"
    return row


def _line(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _header(*names):
    print()
    _line(*names)
    _line(*["---"] * len(names))


def show(title, frame):
    """A Markdown table."""
    print(f"\n{title}")
    _header(frame.index.name, *frame.columns)
    for name, row in frame.astype(object).iterrows():
        _line(name, *row.where(row.notna(), ""))


def run(replicate, settings, replicates):
    """A table with a row for each setting."""
    header = None
    for name, runs in replicated(replicate, settings, replicates, command_line().parse_args()):
        row = _summarise(pd.DataFrame(runs))
        if header != (header := list(row)):
            _header("setting", *header)
        _line(name, *row.values())
