"""Seventeen genes and the weight of 287 mice, beside Miao and others' null-treatments estimates.

Theirs are the naive ones less a bias, so they are set beside ours before shrinkage.
"""

import argparse

import numpy as np
import pandas as pd
from harness import DATA

import deconfounder as dc

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--quick", action="store_true", help="fit only one factor")
    ranks = [1] if parser.parse_args().quick else ["auto", 1]
    mice = pd.read_csv(DATA / "mouse_obesity/micedata.csv")
    genes = list(mice.columns[2:19])
    theirs = pd.read_csv(DATA / "mouse_obesity/mice_est_nulltr.csv", index_col="gene").loc[genes]
    for rank in ranks:
        result = dc.many_causes(mice, causes=genes, outcome="y", rank=rank)
        ours = result.effects
        print(f"\nrank={rank}: {result.rank} used\n")
        print("| gene | naive | unshrunk | interval | bounds | Miao and others |")
        print("|" + " --- |" * 6)
        for gene, row in ours.iterrows():
            other = theirs.loc[gene]
            print(
                f"| {gene} | {row['naive']:.1f} | {row['unshrunk']:.1f} | {row['low']:.1f} to "
                f"{row['high']:.1f} | {row['bound_low']:.1f} to {row['bound_high']:.1f} | "
                f"{other['esti']:.1f} ({other['X2.5.']:.1f} to {other['X97.5.']:.1f}) |"
            )
        other = theirs["esti"]
        print(
            f"\nCorrelation {ours['unshrunk'].corr(other):.2f}; same sign "
            f"{(np.sign(ours['unshrunk']) == np.sign(other)).sum()}; theirs inside our interval "
            f"{other.between(ours['low'], ours['high']).sum()} and bounds "
            f"{other.between(ours['bound_low'], ours['bound_high']).sum()}, of {len(genes)}."
        )
