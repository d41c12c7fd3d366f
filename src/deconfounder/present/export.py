"""A table as the bytes of a file."""

import json
import math
from typing import Any

import pandas as pd

FORMATS = (".csv", ".tsv", ".parquet", ".json")


def _inert(value: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{value}" if is_formula else value


def _json_value(value: Any) -> Any:
    """JSON has no infinity, and null would read as a missing bound."""
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    return value


def table_bytes(frame: pd.DataFrame, suffix: str) -> bytes:
    flat = frame.reset_index(allow_duplicates=True)
    text = [at for at, dtype in enumerate(flat.dtypes) if dtype.kind in "OUT"]
    if suffix == ".json":
        records = [{k: _json_value(v) for k, v in row.items()} for row in flat.to_dict("records")]
        return json.dumps(records, ensure_ascii=False, indent=1, default=str).encode()
    if suffix == ".parquet":
        return flat.astype({flat.columns[at]: "string" for at in text}).to_parquet(index=False)
    for at in text:
        flat.isetitem(at, flat.iloc[:, at].map(_inert))
    flat = flat.rename(columns=_inert)
    return flat.to_csv(index=False, sep="\t" if suffix == ".tsv" else ",").encode()
