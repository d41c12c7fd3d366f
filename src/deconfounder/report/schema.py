"""The records of the saved format, from the ``schema.toml`` that a package keeps for its own.

A record's name and keys are the format. Its class and attributes are only where this release keeps
them, so renaming those changes no file.
"""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.resources import files
from typing import Any

_PACKAGE = "deconfounder"
_JSON_TYPES = {
    "text": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
}


@dataclass(frozen=True)
class Field:
    kind: str
    meaning: str
    attribute: str


@dataclass(frozen=True)
class Record:
    name: str
    meaning: str
    home: str  # the class, as module.name
    lineage: tuple[str, ...]  # its own name, and those of the records that it extends
    fields: dict[str, Field]

    def python_class(self) -> type:
        module, _, name = self.home.rpartition(".")
        return getattr(import_module(module), name)

    def require_valid(self, nodes: dict[str, Any]) -> None:
        if unknown := nodes.keys() - self.fields.keys():
            raise ValueError(f"{self.name} has no field {min(unknown)!r}")
        for key, field in self.fields.items():
            if not _is_of_kind(nodes.get(key), field.kind):
                raise ValueError(f"{self.name}.{key} is not of the type '{field.kind}'")


def _entries() -> Iterator[tuple[str, dict[str, Any]]]:
    for package in sorted(files(_PACKAGE).iterdir(), key=lambda each: each.name):
        if (file := package / "schema.toml").is_file():
            yield from tomllib.loads(file.read_text(encoding="utf-8")).items()


@cache
def records() -> dict[str, Record]:
    entries = dict(_entries())

    def lineage(name: str | None) -> tuple[str, ...]:
        return (*lineage(entries[name].get("extends")), name) if name else ()

    def record(name: str) -> Record:
        fields = {
            key: Field(kind, meaning, *(attribute or [key]))
            for each in lineage(name)
            for key, (kind, meaning, *attribute) in entries[each].get("fields", {}).items()
        }
        entry = entries[name]
        return Record(name, entry["about"], f"{_PACKAGE}.{entry['class']}", lineage(name), fields)

    return {name: record(name) for name in entries}


def record_of(value: object) -> Record | None:
    """None for an object that cannot be saved, such as the fit of a user's own model."""
    home = f"{type(value).__module__}.{type(value).__qualname__}"
    return next((record for record in records().values() if record.home == home), None)


def _is_of_kind(node: Any, kind: str) -> bool:
    tag = node.get("type") if isinstance(node, dict) else None
    if kind.endswith("?"):
        return node is None or _is_of_kind(node, kind[:-1])
    if kind.startswith(("list of ", "map of ")):
        shape, _, each = kind.partition(" of ")
        wrapper, key = ("tuple", "items") if shape == "list" else ("dict", "values")
        items = node[key] if tag == wrapper else node if shape == "list" else None
        return isinstance(items, list) and all(_is_of_kind(item, each) for item in items)
    if tag == "record":
        return bool({*records()[node["name"]].lineage} & {*kind.split(" or ")})
    if kind in _JSON_TYPES:
        return isinstance(node, _JSON_TYPES[kind]) or (kind, tag) == ("number", "float")
    return kind in ("value", tag)
