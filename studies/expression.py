"""Effects planted in real expression matrices, beside limma, sva, RUV and PyDESeq2.

A run takes 2,000 random genes (all 500 of `gender`). In the arrays an effect is N(0, 1) times the
gene's sd, added on the log scale. In `pickrell` it is a log2 fold change of N(0, 0.6²), made by
binomial thinning of genes with a median of ten reads or more. Small designs are random subsets of
the samples, with effects 2.5 times as large. Half the samples are treated, following the batch or,
in `pickrell`, the three leading components.

100 genes never have an effect and are in no score. RUV is given them, with getK's rank and
moderated variances, which "rsvar" also rescales by the nulls. "true batches" is limma given those.
A gene that a method drops is not discovered, and errors, in gene sds, and coverage are over the
genes that every method kept. A run in which a peer fails counts as one with no discoveries.
"""

import os
import sys
import tempfile
from functools import cache, partial
from itertools import product
from pathlib import Path

import expression_peers as peers
import numpy as np
import pandas as pd
from expression_peers import NULLS, Run
from harness import DATA, command_line, expression, percentage, replicated, show

import deconfounder as dc

OURS, WITH_NULLS = "ours", "ours, nulls"
PEERS = [method for methods in peers.METHODS.values() for method in methods]
NAMES = "bladder", "gender", "pickrell"
PULLS = {"none": 0, "moderate": 1, "strong": 2.5}
SIZES = {"3 a group": 6, "4 a group": 8, "21 rows": 21}
FOLD_CHANGE, SMALL_EFFECTS = 0.6, 2.5
SETTINGS = (
    {
        f"{name}, {pull}, {share:.0%}": {"name": name, "pull": pull, "share": share}
        for name, pull, share in product(NAMES, PULLS, (0.1, 0.5, 0))
    }
    | {
        f"{name}, strong, 50% raised": {"name": name, "pull": "strong", "share": 0.5, "raised": 1}
        for name in NAMES
    }
    | {
        f"{name}, {size}, {pull}, {share:.0%}": {
            "name": name,
            "pull": pull,
            "share": share,
            "rows": SIZES[size],
        }
        for size, name, pull, share in product(SIZES, NAMES, ("moderate", "strong"), (0.1, 0))
    }
)
# How many genes are taken beside those on X and Y.
QUESTIONS = {"sex, X, Y and 4,500 others": 4500, "sex, all genes": None}


def ours(run, nulls=False):
    samples = [f"sample {number}" for number in range(len(run.values))]
    genes = [f"gene {number}" for number in range(run.values.shape[1])]
    result = dc.many_outcomes(
        pd.DataFrame({"t": run.treatment}, samples),
        matrix=pd.DataFrame(run.values.T, genes, samples),
        treatment="t",
        **({"family": "counts"} if run.counts else {}),
        **({"null_outcomes": genes[:NULLS]} if nulls else {}),
    )
    return result.effects.reindex(genes).reset_index(drop=True)


@cache
def matrix(name):
    """The values that the methods see, the same on a log scale, and the batches."""
    logs, batch = expression(name)
    if batch is not None:
        return logs, logs, batch
    counts = np.load(DATA / f"expression/{name}.npz")["y"]
    return counts[:, np.median(counts, axis=0) >= 10], logs, None


def hidden(logs, batch, rng):
    """What the treatment follows, with an sd of 1."""
    if batch is None:
        standard = (logs - logs.mean(axis=0)) / logs.std(axis=0)
        leading = np.linalg.eigh(standard @ standard.T)[1][:, -3:]
        pull = (leading * np.sign(leading[0])) @ rng.normal(size=3)
    else:
        pull = rng.normal(size=batch.max() + 1)[batch]
    return pull / pull.std()


def planted(label, seed):
    """A run, its true effects and its genes' sds."""
    setting = SETTINGS[label]
    # The method was developed on the seeds below 100.
    rng = np.random.default_rng(seed := 1000 + seed)
    values, logs, batch = matrix(setting["name"])
    genes = rng.permutation(values.shape[1])[:2000]
    rows = rng.permutation(len(values))[: setting.get("rows")]
    values, sd, counts = values[np.ix_(rows, genes)], logs[:, genes].std(axis=0), batch is None
    pull = PULLS[setting["pull"]] * hidden(logs[:, genes], batch, rng)[rows]
    pull += rng.normal(size=len(rows))
    treatment = 1 * (pull > np.median(pull))

    truth = rng.normal(size=len(genes)) * (FOLD_CHANGE if counts else sd)
    truth *= SMALL_EFFECTS if "rows" in setting else 1
    truth[:NULLS] = 0
    truth[NULLS:] *= rng.permutation(len(genes) - NULLS) < setting["share"] * len(genes)
    truth = np.abs(truth) if "raised" in setting else truth
    shift = np.outer(treatment, truth)
    # Thinning only takes reads away, so a gene is raised by thinning the untreated.
    values = rng.binomial(values, 2 ** (shift - shift.max(axis=0))) if counts else values + shift
    return Run(label, seed, values, treatment, None if counts else batch[rows], counts), truth, sd


def sex(label):
    """A run whose nulls are random genes off X and Y, and which of its genes are on them."""
    file = np.load(DATA / "expression/pickrell.npz")
    linked = np.isin(file["chromosome"], ["X", "Y"])
    others = np.random.default_rng(1000).permutation(np.flatnonzero(~linked))
    genes = np.r_[others[: QUESTIONS[label]], np.flatnonzero(linked)]
    male = 1 * (file["sex"] == "male")
    return Run(label, 1000, file["y"][:, genes], male, None, True), linked[genes]


def peer_runs(options):
    """How many runs of a setting each program answers."""
    slow = min(options.peers, options.deseq_runs)
    return {program: slow if program == "pydeseq2" else options.peers for program in peers.METHODS}


def fill_cache(options, labels, questions):
    """Seed by seed, so that the cache is balanced wherever this is stopped."""
    commands = peers.installed(options.rscript, options.ruv_rscript, options.deseq_python)
    for seed in range(options.peers):
        runs = [planted(label, seed)[0] for label in labels]
        runs += [sex(label)[0] for label in questions if seed == 0]
        for program, command in commands.items():
            if seed < peer_runs(options)[program]:
                peers.fill(options.cache, program, command, runs)


def answers(options, run, nulls):
    """Each method's table of the genes that are scored."""
    tables = {OURS: ours(run)} | ({WITH_NULLS: ours(run, nulls=True)} if nulls else {})
    for program, count in peer_runs(options).items():
        if run.seed - 1000 < count:
            tables |= peers.cached(options.cache, run, program)
    return {method: table[NULLS:] for method, table in tables.items()}


def replicate(options, label, seed):
    run, truth, sd = planted(label, seed)
    tables = answers(options, run, nulls=bool({"rows", "raised"} & set(SETTINGS[label])))
    truth, sd = pd.Series(truth)[NULLS:], pd.Series(sd)[NULLS:]
    kept = pd.DataFrame({method: table["estimate"].notna() for method, table in tables.items()})
    shared = kept.loc[:, kept.any()].all(axis=1)
    rows = []
    for method, table in tables.items():
        found, failed = table["q"] <= 0.05, not kept[method].any()
        row = {"setting": label, "seed": seed, "method": method, "failed %": failed}
        if truth.any():
            row["false share %"] = (found & (truth == 0)).sum() / max(found.sum(), 1)
            row["power %"] = found[truth != 0].mean()
        else:
            row["any discovery %"] = found.any()
        if not failed:
            row["RMSE"] = (((table["estimate"] - truth) / sd)[shared] ** 2).mean()
            row["interval %"] = truth.between(table["low"], table["high"])[shared].mean()
        if "bound_low" in table:
            row["bounds %"] = truth.between(table["bound_low"], table["bound_high"])[shared].mean()
        rows.append(row)
    return rows


MEASURES = ["RMSE", "interval %", "false share %", "power %", "any discovery %"]


def averaged(scores, measure):
    """Settings by methods. The scores named RMSE are squared errors, and the others are shares."""
    means = scores.pivot_table(measure, "setting", "method", sort=False, observed=True)
    return np.sqrt(means) if measure == "RMSE" else 100 * means


def alongside(scores, method):
    """Every method's scores in the runs that this one has."""
    runs = scores.loc[scores["method"] == method, ["setting", "seed"]]
    return scores.merge(runs)


def cells(frame, measure):
    digits = 2 if measure == "RMSE" else 1 if measure == "false share %" else 0
    return frame.map(lambda value: f"{value:.{digits}f}", na_action="ignore")


def show_ours(scores, method):
    rows = {}
    for label, runs in scores[scores["method"] == method].groupby("setting", sort=False):
        shares = runs[[*MEASURES[1:], "bounds %"]].dropna(axis=1, how="all")
        rows[label] = {"runs": len(runs), "RMSE": f"{runs['RMSE'].mean() ** 0.5:.3f}"}
        rows[label] |= {name: percentage(values) for name, values in shares.items()}
    if rows:
        show(f"All runs: {method}", pd.DataFrame(rows).T.rename_axis("setting"))


def show_peers(scores):
    """A table for each measure, of the runs that every method of a setting has."""
    slow = alongside(scores, "PyDESeq2")
    scores = scores[scores["method"] != "PyDESeq2"]
    present = scores.groupby(["setting", "seed"])["method"].transform("size")
    scores = scores[present == present.groupby(scores["setting"]).transform("max")]
    scores = scores[scores["setting"].isin(scores.loc[scores["method"].isin(PEERS), "setting"])]
    is_small = scores["setting"].map(lambda label: "rows" in SETTINGS[label]).astype(bool)
    for title, part in (("All samples", scores[~is_small]), ("Small designs", scores[is_small])):
        for measure in [*MEASURES, "failed %"]:
            if part[measure].isna().all():
                continue
            table = averaged(part, measure).filter([OURS, WITH_NULLS, *PEERS])
            if measure == "RMSE":  # Rescaling changes no estimate.
                table = table.drop(columns=table.filter(like="rsvar").columns)
            if measure == "failed %":
                table = table.loc[table.any(axis=1), table.any()]
            if not table.empty:
                table = cells(table, measure)
                table.insert(0, "runs", part.groupby("setting")["seed"].nunique())
                show(f"{title}, the same runs: {measure}", table)
    if not slow.empty:
        table = slow.groupby("setting", sort=False)["seed"].nunique().to_frame("runs")
        for measure in MEASURES:
            if slow[measure].notna().any():
                both = cells(averaged(slow, measure), measure)
                table[measure] = both[OURS] + " / " + both["PyDESeq2"]
        show("Ours / PyDESeq2, the same runs", table)


def paired(scores, measure, method=OURS):
    """Ours and the peers, as settings by peers, each over the runs where both have a score."""
    wide = scores.pivot(index=["setting", "seed"], columns="method", values=measure)
    own, theirs = wide.reindex(columns=[method])[method], wide.reindex(columns=PEERS)
    own = theirs.mul(0).add(own, axis=0)
    return own.groupby("setting").mean(), theirs.where(own.notna()).groupby("setting").mean()


def targets(scores):
    """Each target's name, its figure in each setting, and the most or the least allowed."""
    facts = pd.DataFrame(SETTINGS).T.loc[scores["setting"].unique()]
    rows = facts["rows"].astype(float)
    full, tiny, effects = rows.isna(), rows <= 8, facts["share"] > 0
    strong = full & (facts["pull"] == "strong")
    means = scores.groupby(["method", "setting"])[MEASURES].mean()
    false, alarms = (100 * means.loc[OURS, name] for name in ("false share %", "any discovery %"))
    yield "false share %", false[full], "at most", 7
    yield "false share %, 21 rows", false[rows == 21], "at most", 7
    yield "false share %, 3 or 4 a group", false[tiny], "at most", 10
    if tiny.any():
        helped = 100 * means.loc[WITH_NULLS, "false share %"]
        yield "false share %, 3 or 4 a group, nulls", helped[tiny], "at most", 10
    yield "any discovery %", alarms[full], "at most", 10
    yield "any discovery %, small designs", alarms[~full], "at most", 10

    own, theirs = paired(scores, "power %", WITH_NULLS)
    for peer in ("RUV-4", "RUV-4 rsvar"):
        gain = 100 * (own - theirs)[peer][tiny]
        yield f"power % less {peer}'s, 3 or 4 a group, nulls", gain, "at least", 0

    own, theirs = paired(scores, "RMSE")
    ratio = np.sqrt(own / theirs)[strong.reindex(own.index)]
    yield "RMSE ÷ sva's, strong confounding", ratio["sva"], "at most", 2 / 3
    yield "RMSE ÷ the best peer's, strong confounding", ratio.max(axis=1), "at most", 0.9

    own, theirs = paired(scores, "power %")
    holds = paired(scores, "false share %")[1] <= 0.07
    gain = 100 * (own - theirs).where(holds).min(axis=1)[full & effects]
    yield "power % less the best peer's with a false share within 7%", gain, "at least", 0
    ratio = (own / theirs)["true batches"]
    yield "power ÷ that given the true batches", ratio[full], "at least", 2
    yield "the same, strong confounding", ratio[strong], "at least", 2


def show_targets(scores):
    rows = {}
    for name, figures, side, limit in targets(scores):
        if (figures := figures.dropna()).empty:
            continue
        excess = (figures - limit) * (1 if side == "at most" else -1)
        rows[name] = {
            "target": f"{side} {limit:.2g}",
            "settings that meet it": f"{(excess <= 1e-9).sum()} of {len(figures)}",
            "median": f"{figures.median():.2f}",
            "worst": f"{figures[excess.idxmax()]:.2f} ({excess.idxmax()})",
        }
    show("Targets, with no nulls unless stated", pd.DataFrame(rows).T.rename_axis("measure"))


def show_sex(options, label):
    run, linked = sex(label)
    found = pd.DataFrame({m: t["q"] <= 0.05 for m, t in answers(options, run, nulls=True).items()})
    linked = linked[NULLS:]
    table = pd.DataFrame({"on X and Y": found[linked].sum(), "elsewhere": found[~linked].sum()})
    show(f"Discoveries at 5% FDR: {label}", table.rename_axis("method"))
    if "sva" in table.index:
        more, wrong = table.loc[OURS] - table.loc["sva"]
        verdict = "met" if more >= 0 >= wrong else "missed"
        print(f"\nTarget, at least sva's on X and Y with no more elsewhere: {verdict}.")


def read_options():
    parser = command_line(__doc__)
    add = parser.add_argument
    add("--peers", type=int, help="runs of each setting for the peers: 10, or 0 for ours alone")
    add("--deseq-runs", type=int, default=3, help="the most for PyDESeq2, which is slow")
    add("--cache", type=Path, help="a folder that keeps the peers' answers")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--fill", action="store_true", help="run the peers into the cache, and stop")
    mode("--cached", action="store_true", help="run no peer, and use what the cache has")
    for flag, default, packages in (
        ("rscript", "Rscript", "sva, limma and edgeR"),
        ("ruv-rscript", "Rscript", "ruv"),
        ("deseq-python", "python3", "pydeseq2"),
    ):
        variable = flag.upper().replace("-", "_")
        description = f"a program with {packages}; by default ${variable}, or {default}"
        add(f"--{flag}", default=os.environ.get(variable, default), help=description)
    options = parser.parse_args()
    if (options.fill or options.cached) and not options.cache:
        parser.error("--fill and --cached need --cache")
    if options.peers is None:
        options.peers = 0 if options.quick else 10
    if count := options.replicates or 2 * options.quick:
        options.peers = min(options.peers, count)
    return options


def main(options):
    labels = [label for label in SETTINGS if options.only in label]
    questions = [label for label in QUESTIONS if options.only in label]
    if not labels + questions:
        sys.exit(f"No setting's name holds {options.only!r}: {'; '.join(SETTINGS | QUESTIONS)}.")
    if options.quick:
        labels, questions = (labels[:1], []) if labels else ([], questions[:1])
    if options.peers and not options.cached:
        fill_cache(options, labels, questions)
    if options.fill:
        return
    if labels:
        settings = {label: label for label in labels}
        results = replicated(partial(replicate, options), settings, 50, options)
        scores = pd.DataFrame(row for _, runs in results for run in runs for row in run)
        measures = [*MEASURES, "bounds %", "failed %"]
        scores[measures] = scores.reindex(columns=measures).astype(float)
        show_ours(scores, OURS)
        show_ours(scores, WITH_NULLS)
        show_peers(scores)
        show_targets(scores)
    for label in questions:
        show_sex(options, label)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        chosen = read_options()
        chosen.cache = chosen.cache or Path(folder)
        main(chosen)
