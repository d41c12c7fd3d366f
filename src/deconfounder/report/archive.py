"""Saved results: a zip of one JSON document and named arrays. Nothing in it is ever run."""

import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.errors import InputError
from deconfounder.report.atomic import PathLike, replacing
from deconfounder.report.labels import LABELS
from deconfounder.report.migration import from_version_1
from deconfounder.report.schema import record_of, records

FORMAT = "deconfounder result"
VERSION = 2

_DOCUMENT = "result.json"
_NUMERIC_KINDS = "biuf"
# We do not compress, so only a file made by something else can unpack to much more than its size.
_MOST_EXPANSION = 20


def _fits_an_array(column: Any) -> bool:
    """Nullable integers with gaps do not: as floats, large ones would be rounded."""
    return column.dtype.kind == "f" or (column.dtype.kind in _NUMERIC_KINDS and not column.hasnans)


def _encoded(value: Any, place: str, archive: zipfile.ZipFile) -> Any:
    """Anything that JSON has no type for becomes ``{"type": ..., ...}``."""

    def inner(part: Any, step: object) -> Any:
        return _encoded(part, f"{place}/{step}", archive)

    def each(parts: Any) -> list[Any]:
        return [inner(part, at) for at, part in enumerate(parts)]

    def columns(own: Any) -> list[Any]:
        return each(c.to_numpy() if _fits_an_array(c) else c.tolist() for c in own)

    if isinstance(value, np.generic):
        value = pd.Index([value])[0] if value.dtype.kind in "mM" else value.item()
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple):
        return {"type": "tuple", "items": each(value)}
    if isinstance(value, dict):
        return {"type": "dict", "keys": each(value), "values": each(value.values())}
    if isinstance(value, np.ndarray) and value.dtype.kind in _NUMERIC_KINDS:
        dtype, member = value.dtype.newbyteorder("<"), place if value.size else None
        if member:
            archive.writestr(zipfile.ZipInfo(member), value.astype(dtype, copy=False).tobytes())
        return {"type": "array", "member": member, "dtype": dtype.str, "shape": value.shape}
    if isinstance(value, pd.Index):
        levels = columns(map(value.get_level_values, range(value.nlevels)))
        return {"type": "index", "names": each(value.names), "levels": levels}
    if isinstance(value, pd.DataFrame):
        return {
            "type": "frame",
            "index": inner(value.index, "index"),
            "columns": inner(value.columns, "columns"),
            "data": columns(column for _, column in value.items()),
        }
    for tag, (kind, fields, _) in LABELS.items():
        if isinstance(value, kind):
            return {"type": tag} | {key: inner(own, key) for key, own in fields(value).items()}
    if not (record := record_of(value)):
        raise InputError(
            f"The result cannot be saved: it holds a {type(value).__name__}, {value!r:.60}. Give "
            "names and IDs as text, numbers or dates, and run the analysis again."
        )
    nodes = {key: inner(getattr(value, own.attribute), key) for key, own in record.fields.items()}
    record.require_valid(nodes)
    return {"type": "record", "name": record.name, "fields": nodes}


def write(path: PathLike, content: Any) -> None:
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        node = _encoded(content, "arrays", archive)
        document = {"format": FORMAT, "version": VERSION, "content": node}
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document, allow_nan=False))


class _Decoder:
    def __init__(self, archive: zipfile.ZipFile):
        self.archive, self.unread = archive, set(archive.namelist())

    def __call__(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self(item) for item in node]
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "tuple":
                return tuple(self(node["items"]))
            case "dict":
                return dict(zip(self(node["keys"]), self(node["values"]), strict=True))
            case "array" if np.dtype(node["dtype"]).kind in _NUMERIC_KINDS:
                return np.frombuffer(self._bytes(node), node["dtype"]).reshape(node["shape"]).copy()
            case "index":
                names, levels = self(node["names"]), self(node["levels"])
                if len(levels) > 1:
                    return pd.MultiIndex.from_arrays(levels, names=names)
                return pd.Index(levels[0], name=names[0], tupleize_cols=False)
            case "frame":
                frame = pd.DataFrame(dict(enumerate(self(node["data"]))), index=self(node["index"]))
                return frame.set_axis(self(node["columns"]), axis=1)
            case "record":
                record, nodes = records()[node["name"]], node["fields"]
                record.require_valid(nodes)
                values = {own.attribute: self(nodes.get(k)) for k, own in record.fields.items()}
                return record.python_class()(**values)
        fields = {key: self(value) for key, value in node.items() if key != "type"}
        return LABELS[node["type"]][2](**fields)

    def _bytes(self, node: dict[str, Any]) -> bytes:
        if node["member"] is None:
            return b""
        # Read once, so that one member cannot be made to fill the memory.
        self.unread.remove(node["member"])
        return self.archive.read(node["member"])


def _content(archive: zipfile.ZipFile, path: PathLike) -> Any:
    document = json.loads(archive.read(_DOCUMENT)) if _DOCUMENT in archive.namelist() else None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"'{path}' is not a result saved by deconfounder.")
    if document["version"] > VERSION:
        raise InputError(
            f"'{path}' has format version {document['version']}, and this release reads up to "
            f"{VERSION}. Upgrade deconfounder."
        )
    node = document["content"]
    node = from_version_1(node) if document["version"] == 1 else node
    if "result" not in records()[node["name"]].lineage:
        raise InputError(f"'{path}' is not a result saved by deconfounder.")
    return _Decoder(archive)(node)


def read(path: PathLike) -> Any:
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"There is no file '{path}'.")
    try:
        with zipfile.ZipFile(file) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            if unpacked > _MOST_EXPANSION * file.stat().st_size:
                raise InputError(
                    f"'{path}' would unpack to {unpacked:,} bytes, over {_MOST_EXPANSION} times "
                    "its size. It was not saved by deconfounder."
                )
            content = _content(archive, path)
            # Damage that only printing shows is found while the file can still be named.
            str(content)
            return content
    except InputError:
        raise
    except Exception as error:  # damage can surface as almost any exception
        raise InputError(
            f"'{path}' is cut short, damaged or not a result saved by deconfounder ({error})."
        ) from None
