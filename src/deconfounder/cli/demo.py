"""Both main analyses on simulated data, with the truth beside the estimates."""

from dataclasses import replace

import deconfounder as dc


def demo(*, seed: int = 0) -> None:
    """Run both main analyses on simulated data, and show the truth beside the estimates.

    Parameters
    ----------
    seed
        Which simulated data to use.
    """
    from deconfounder.confounding.tables import COLUMNS
    from deconfounder.report.text import WIDTH, render_text

    causes = dc.simulate.many_causes(n_causes=12, seed=seed)
    outcomes = dc.simulate.many_outcomes(seed=seed)
    runs: list[tuple[dc.simulate.Simulation, dc.ManyCausesResult | dc.ManyOutcomesResult]] = [
        (causes, dc.many_causes(causes.data, **causes.roles)),
        (outcomes, dc.many_outcomes(outcomes.data, **outcomes.roles)),
    ]
    for simulation, result in runs:
        frame = result.effects[COLUMNS]
        frame.insert(0, "truth", simulation.effects)
        errors = frame[["naive", "estimate"]].sub(frame["truth"], axis=0).pow(2).mean() ** 0.5
        held = frame["truth"].between(frame["bound_low"], frame["bound_high"])
        score = (
            f"Simulated, with 2 hidden confounders. The typical error is {errors['naive']:.2f} "
            f"naive and {errors['estimate']:.2f} adjusted; the bounds hold {held.sum()} of "
            f"{len(held)} true effects."
        )
        table = replace(result.page.tables[0], frame=frame)
        print("=" * WIDTH)
        print(
            render_text(replace(result.page, about=(score, *result.page.about), tables=(table,))),
            end="\n\n",
        )
