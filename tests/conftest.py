import os
from pathlib import Path

# Test workers already fill the cores.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"

import pandas as pd
import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

DATA = Path(
    os.environ.get("DECONFOUNDER_DATA", Path(__file__).resolve().parents[2] / "shared/data")
)


@pytest.fixture(scope="session")
def reference():
    """The path of a file of real data, which may not be redistributed with the project."""

    def find(name):
        if not (DATA / name).exists():
            pytest.skip(f"{name} is not in {DATA}; set DECONFOUNDER_DATA to the reference data")
        return DATA / name

    return find


@pytest.fixture(scope="session")
def nhanes(reference):
    return pd.read_csv(reference("nhanes/nhanes.csv"))
