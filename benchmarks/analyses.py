"""Each analysis through the function and the command, with compiled code cached."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import best_of, row

import deconfounder as dc

JOBS = [
    ("many_outcomes", {"n": 2000}),
    ("many_outcomes", {"n": 200_000}),
    ("many_outcomes", {"n": 500, "n_outcomes": 2000, "rank": 5}),
    ("many_outcomes", {"n": 500, "n_outcomes": 20_000, "rank": 5}),
    ("many_causes", {"n": 2000}),
    ("many_causes", {"n": 200_000}),
    ("many_causes", {"n": 2000, "n_causes": 200, "rank": 20}),
    ("many_causes", {"n": 4000, "n_causes": 12, "rank": 1, "model": "binary"}),
    ("control_outcomes", {"n": 2000}),
    ("control_outcomes", {"n": 20_000, "n_controls": 500}),
    ("panel", {"n_units": 40, "n_periods": 30}),
    ("panel", {"n_units": 400, "n_periods": 60, "n_treated": 20}),
]
# The child reports its own peak memory, in GB, when it ends.
COMMAND = (
    "import re, sys, deconfounder.cli as cli; cli.main(sys.argv[1:]);"
    "print(int(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]) / 1e6)"
)


def python(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], check=True, capture_output=True, text=True
    ).stdout


if __name__ == "__main__":
    for name, arguments in {
        "--help": ["-m", "deconfounder", "--help"],
        "import pandas": ["-c", "import pandas"],
    }.items():
        row(name, best_of(partial(python, *arguments), 5)[0])
    row("analysis", "data", "function, s", "command, s", "its peak, GB")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.csv"
        for at, (name, size) in enumerate(JOBS):
            simulation = getattr(dc.simulate, name)(**size)
            simulation.data.round(5).to_csv(path, index=False)
            repeats = 1 + (name != JOBS[at - 1][0])
            function, _ = best_of(
                partial(getattr(dc, name), simulation.data, **simulation.roles), repeats
            )
            flags = [
                word
                for role, names in simulation.roles.items()
                for word in (f"--{role}", names if isinstance(names, str) else names[0][:-1] + "*")
            ]
            command, printed = best_of(
                partial(python, "-c", COMMAND, name.replace("_", "-"), path, *flags), 1
            )
            row(
                name,
                ", ".join(f"{k}={v}" for k, v in size.items()),
                function,
                command,
                float(printed.split()[-1]),
            )
