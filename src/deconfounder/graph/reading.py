"""A graph as it was given: text, a file, pairs, or a networkx graph."""

import os
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import networkx as nx
import pandas as pd

from deconfounder.data.files.opening import reading
from deconfounder.data.names import as_names
from deconfounder.errors import InputError
from deconfounder.graph.text import (
    MOST_ARROWS,
    MOST_CHARACTERS,
    ParsedGraph,
    parse,
    require_few_arrows,
)


def _is_file(path: str | os.PathLike[str]) -> bool:
    try:
        return Path(path).expanduser().is_file()
    except (OSError, RuntimeError, ValueError):  # text that is no possible name
        return False


def _read(path: str | os.PathLike[str]) -> str:
    if not _is_file(path):
        raise InputError(
            f"There is no graph file {str(path)[:200]!r}. Give a file, or arrows such as 'a -> b'."
        )
    with reading(path := Path(path).expanduser()), path.open(encoding="utf-8-sig") as stream:
        return stream.read(MOST_CHARACTERS + 1)


def read_graph(source: Any) -> ParsedGraph:
    if isinstance(source, str) and re.search(r"->|<-|--|[{;\n]", source):
        return parse(_read(source) if _is_file(source) else source)
    if isinstance(source, str | os.PathLike):
        return parse(_read(source))
    parsed = ParsedGraph()
    if isinstance(source, nx.Graph):
        if not source.is_directed():
            raise InputError("A networkx graph must be directed.")
        parsed.nodes = {
            str(node): {str(k): str(v) for k, v in attributes.items() if pd.isna(v) is not True}
            for node, attributes in source.nodes.items()
        }
        source = source.edges()
    elif isinstance(source, pd.DataFrame):
        source = source.itertuples(index=False, name=None)
    if not isinstance(source, Iterable):
        raise InputError(
            f"A graph is text, a file or a list of pairs, not a {type(source).__name__}."
        )
    for at, pair in enumerate(islice(source, MOST_ARROWS + 1), 1):
        if len(ends := as_names(pair)) != 2 or any(pd.isna(end) is True for end in ends):
            raise InputError(f"Arrow {at:,} is {pair!r}. Give each as a pair: (cause, effect).")
        parsed.arrows.append((str(ends[0]), str(ends[1])))
    require_few_arrows(len(parsed.arrows))
    return parsed
