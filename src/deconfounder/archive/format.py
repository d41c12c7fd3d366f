"""Saved results: a zip of one JSON document and raw arrays. Nothing in it is ever run."""

import dataclasses
import json
import math
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args, get_origin

import numpy as np
import pandas as pd

from deconfounder.archive.atomic import PathLike, replacing
from deconfounder.errors import InputError

FORMAT = "deconfounder result"
VERSION = 1
_DOCUMENT = "result.json"
_NUMERIC_KINDS = "biuf"
# We do not compress, so only a file made by something else can unpack to much more than its size.
_MOST_EXPANSION = 20


class _Encoder:
    """Anything that JSON has no type for becomes ``{"type": ..., ...}``."""

    def __init__(self, archive: zipfile.ZipFile):
        self.archive = archive

    def __call__(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "text": repr(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list):
            return [self(item) for item in value]
        if isinstance(value, tuple):
            return {"type": "tuple", "items": self(list(value))}
        if isinstance(value, dict):
            return {"type": "dict", "keys": self(list(value)), "values": self(list(value.values()))}
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, pd.Index):
            levels = [value.get_level_values(at) for at in range(value.nlevels)]
            return {
                "type": "index",
                "names": self(list(value.names)),
                "levels": self._columns(levels),
            }
        if isinstance(value, pd.DataFrame):
            data = self._columns([column for _, column in value.items()])
            return {
                "type": "frame",
                "index": self(value.index),
                "columns": self(value.columns),
                "data": data,
            }
        if isinstance(value, pd.Timestamp):
            # Only zoneinfo's and pytz's zones have names. The text keeps any other's offset.
            zone = getattr(value.tz, "key", None) or getattr(value.tz, "zone", None)
            return {"type": "timestamp", "text": value.isoformat(), "zone": zone}
        if isinstance(value, pd.Period):
            return {"type": "period", "text": str(value.start_time), "frequency": value.freqstr}
        if dataclasses.is_dataclass(value):
            fields = {f.name: self(getattr(value, f.name)) for f in dataclasses.fields(value)}
            return {"type": "record", "name": type(value).__name__, "fields": fields}
        return str(value)  # a label of some other type

    def _columns(self, columns: list[Any]) -> list[Any]:
        return [
            self(c.to_numpy() if c.dtype.kind in _NUMERIC_KINDS else c.tolist()) for c in columns
        ]

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        assert array.dtype.kind in _NUMERIC_KINDS, array.dtype
        dtype, member = array.dtype.newbyteorder("<"), f"arrays/{len(self.archive.filelist)}"
        self.archive.writestr(zipfile.ZipInfo(member), array.astype(dtype, copy=False).tobytes())
        return {"type": "array", "member": member, "dtype": dtype.str, "shape": array.shape}


def write(path: PathLike, content: Any) -> None:
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        document = {"format": FORMAT, "version": VERSION, "content": _Encoder(archive)(content)}
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document, allow_nan=False))


def _has_type(value: Any, declared: Any) -> bool:
    """For tables, records and tuples. Numbers and labels may be of many types."""
    if get_origin(declared) is tuple and get_args(declared)[-1] is ...:
        item = get_args(declared)[0]
        return isinstance(value, tuple | list) and all(_has_type(each, item) for each in value)
    if declared is pd.DataFrame or dataclasses.is_dataclass(declared):
        return isinstance(value, declared)  # type: ignore[arg-type]
    return True


class _Decoder:
    def __init__(self, archive: zipfile.ZipFile, record_type: Callable[[str], type]):
        self.archive, self.record_type = archive, record_type
        self.unread = set(archive.namelist())

    def __call__(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self(item) for item in node]
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "float":
                return float(node["text"])
            case "tuple":
                return tuple(self(node["items"]))
            case "dict":
                return dict(zip(self(node["keys"]), self(node["values"]), strict=True))
            case "array" if np.dtype(node["dtype"]).kind in _NUMERIC_KINDS:
                # Read once, so that one member cannot be made to fill the memory.
                self.unread.remove(node["member"])
                raw = self.archive.read(node["member"])
                return np.frombuffer(raw, node["dtype"]).reshape(node["shape"]).copy()
            case "index":
                names, levels = self(node["names"]), self(node["levels"])
                if len(levels) > 1:
                    return pd.MultiIndex.from_arrays(levels, names=names)
                return pd.Index(levels[0], name=names[0], tupleize_cols=False)
            case "frame":
                frame = pd.DataFrame(dict(enumerate(self(node["data"]))), index=self(node["index"]))
                return frame.set_axis(self(node["columns"]), axis=1)
            case "timestamp":
                stamp = pd.Timestamp(node["text"])
                return stamp.tz_convert(node["zone"]) if node["zone"] else stamp
            case "period":
                return pd.Period(node["text"], node["frequency"])
            case "record":
                fields = {name: self(value) for name, value in node["fields"].items()}
                record = self.record_type(node["name"])(**fields)
                for field in dataclasses.fields(record):
                    if not _has_type(getattr(record, field.name), field.type):
                        raise ValueError(f"{node['name']}.{field.name} has the wrong type")
                return record
        raise ValueError(f"unknown entry {node['type']!r}")


def read(path: PathLike, record_type: Callable[[str], type]) -> Any:
    """``record_type`` gives the class of each record that may be built, and refuses any other."""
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
            document = (
                json.loads(archive.read(_DOCUMENT)) if _DOCUMENT in archive.namelist() else None
            )
            if not isinstance(document, dict) or document.get("format") != FORMAT:
                raise InputError(f"'{path}' is not a result saved by deconfounder.")
            if document["version"] > VERSION:
                raise InputError(
                    f"'{path}' has format version {document['version']}, and this release reads "
                    f"up to {VERSION}. Upgrade deconfounder."
                )
            content = _Decoder(archive, record_type)(document["content"])
            # Damage that only printing shows is found while the file can still be named.
            str(content)
            return content
    except InputError:
        raise
    except Exception as error:  # damage can surface as almost any exception
        raise InputError(
            f"'{path}' is cut short, damaged or not a result saved by deconfounder ({error})."
        ) from None
