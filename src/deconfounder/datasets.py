"""Real data, downloaded from its authors' repository on first use and then kept."""

from os import PathLike
from pathlib import Path

import pandas as pd
import pooch

from deconfounder.errors import InputError

__all__ = ["nhanes"]

_NHANES_URL = (
    "https://raw.githubusercontent.com/afranks86/factor-sensitivity/"
    "6d236f14f709c401a4269af87350849588d3b1cc/slides/HarvardBiostat"
)
_NHANES_HASHES = {
    "NHANES_predictors.csv": "6e3013ee733941aa72f39bfe7021645956a17bc1f72b06fb0e064805f63f7166",
    "NHANES_outcomes.csv": "38034b98491c7940c9e5ee101406162ef9fccde9a82c86000f1fcc708f5d4806",
}


def nhanes(*, cache: str | PathLike[str] | None = None, url: str = _NHANES_URL) -> pd.DataFrame:
    """Light drinking and ten blood measurements of 1,439 people.

    From the US National Health and Nutrition Examination Survey (National Center for Health
    Statistics), as prepared by Zheng, Wu, D'Amour and Franks, whose repository has the MIT licence.

    ``drinking`` is 1 for those who drink on most days and 0 for once a week or less, ``gender`` is
    1 for female, and ``education`` 1 for schooling beyond high school. After these and ``age`` come
    the ten outcomes, which are already natural logarithms.

    Parameters
    ----------
    cache
        The folder that keeps the two files. By default, ``deconfounder`` in the user's cache.
    url
        Another address of a folder with the same two files.

    Returns
    -------
    DataFrame
        A row for each person.

    Examples
    --------
    >>> people = dc.datasets.nhanes()  # doctest: +SKIP
    >>> roles = {"treatment": "drinking", "covariates": ["age", "gender", "education"]}
    >>> dc.sensitivity(people, outcome="methylmercury", **roles)  # doctest: +SKIP
    """
    folder = pooch.os_cache("deconfounder") if cache is None else Path(cache).expanduser()
    parts = [
        pd.read_csv(_fetch(url, name, sha256, folder)) for name, sha256 in _NHANES_HASHES.items()
    ]
    frame = pd.concat(parts, axis=1).rename(columns=str.lower)
    return frame.rename(columns={"light_drinking": "drinking", "educ": "education"})


def _fetch(url: str, name: str, sha256: str, folder: Path) -> str:
    """The path of a file with this hash. A kept copy that differs is downloaded again."""
    address = f"{url.rstrip('/')}/{name}"
    if not address.startswith(("http://", "https://")):
        raise InputError(
            f"`url` must start with http:// or https://, and {url!r} does not. For files that you "
            "already have, give their folder as `cache`."
        )
    # Outside the `try`, so that a folder that cannot be made is not blamed on the network.
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return pooch.retrieve(address, f"sha256:{sha256}", name, folder)
    except PermissionError:
        raise
    except OSError as error:
        raise ConnectionError(
            f"Could not download {address} ({type(error).__name__}). Check the connection, or "
            f"fetch the file on another machine and put it in {folder}."
        ) from error
    except ValueError as error:
        raise InputError(
            f"{address} is not the authors' file: its SHA-256 is not {sha256}, so it was not "
            "kept. A proxy or sign-in page may have answered in its place; try another network."
        ) from error
