"""Traits and covariates as PLINK codes them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.data import columns, covariates
from deconfounder.data.files.spelling import tidy_text
from deconfounder.data.files.text_files import of_text
from deconfounder.data.missing import Missing
from deconfounder.data.names import Name, as_names, assign_roles
from deconfounder.errors import InputError
from deconfounder.genetics.reading.genotypes import Genotypes
from deconfounder.genetics.reading.people import PersonTable
from deconfounder.numerics.arrays import Bools, Floats, Ints
from deconfounder.wording import counted, listed, named


def _without_code(values: Floats, name: Name, minus_nine: str, declared: Missing) -> Floats:
    is_code = values == -9
    near = values[~is_code & (np.abs(values + 9) <= 1)]
    if minus_nine == "auto" and is_code.any() and len(near):
        raise InputError(
            f"Column {name!r} holds -9, PLINK's code for a missing value, beside {near[0]:g}. Say "
            "which it is with `minus_nine`: 'missing' or 'value'."
        )
    others = np.where(is_code, np.nan, values)
    declared.require_declared(others[:, None], [name])
    return values if minus_nine == "value" else others


@dataclass(frozen=True, kw_only=True, eq=False)
class Trait:
    name: Name
    values: Floats  # for each genotyped person; NaN where missing, and 1 for a case
    coding: str = ""  # how cases were told from controls; empty for a measurement

    @property
    def is_binary(self) -> bool:
        return bool(self.coding)


def _trait(name: Name, values: Floats, family: str) -> Trait:
    seen = set(np.unique(values[~np.isnan(values)]).tolist())
    if family == "gaussian" or (family == "auto" and not seen <= {0, 1, 2}):
        return Trait(name=name, values=values)
    if not seen <= {0, 1, 2}:
        raise InputError(
            f"Trait {name!r} holds {min(seen - {0, 1, 2}):g}, but a binary trait must be coded "
            "0/1 or 1/2."
        )
    if 2 not in seen:
        return Trait(name=name, values=values, coding="1 is a case and 0 a control")
    coding = "2 is a case and 1 a control"
    if 0 in seen:
        coding += f"; {counted((values == 0).sum(), 'zero')} are missing, as in PLINK. "
        coding += "If they are scores, set `family` to 'gaussian'"
    return Trait(name=name, values=np.where(values == 0, np.nan, values - 1), coding=coding)


def read_traits(
    genotypes: Genotypes,
    phenotype: PersonTable | None,
    wanted: Any,
    family: str,
    minus_nine: str,
    declared: Missing,
) -> tuple[list[Trait], tuple[str, ...]]:
    """With no phenotype, from the fileset's own columns."""
    if phenotype is not None:
        table = phenotype
    else:
        own = pd.DataFrame() if genotypes.traits is None else genotypes.traits
        table = PersonTable(source=of_text(own), names=list(own), rows=np.arange(len(own)))
    names = assign_roles({"traits": as_names(wanted) or table.names}, table.names)["traits"]
    frame = declared.applied(table.source).read(names) if names else pd.DataFrame()
    notes = table.notes
    if not as_names(wanted) and (
        words := [name for name in names if columns.is_words(frame[name])]
    ):
        names = [name for name in names if name not in words]
        notes += (f"Not analysed, as they hold no numbers: {listed(words)}.",)
    read = columns.numbers(frame, names, allow_empty=True).T if names else list[Floats]()
    values = [
        table.by_person(_without_code(v, n, minus_nine, declared))
        for v, n in zip(read, names, strict=True)
    ]
    # PLINK writes 0 as well as -9 where it has no phenotype.
    empty = [n for n, v in zip(names, values, strict=True) if not np.nan_to_num(v).any()]
    if len(empty) == len(names) and phenotype is None:
        where = f" in '{genotypes.file}'" if genotypes.file else ""
        raise InputError(f"No phenotype was found{where}. Give one with `phenotype`.")
    if empty or not names:
        raise InputError(
            f"No phenotype was found in {listed(empty) or 'the table'} for any genotyped person. "
            "Choose columns with `traits`."
        )
    return [_trait(n, v, family) for n, v in zip(names, values, strict=True)], notes


class PersonCovariates:
    """Numbers and categories, of which -9 and NONE are missing."""

    def __init__(
        self,
        table: PersonTable,
        wanted: Any,
        traits: list[Name],
        minus_nine: str,
        declared: Missing,
    ):
        request = covariates.request(as_names(wanted), table.names)
        if not as_names(wanted):
            request.plain = [name for name in table.names if name not in traits]
        request.plain = assign_roles({"covariates": request.plain}, table.names)["covariates"]
        names = assign_roles({"covariates": request.names}, table.names)["covariates"]
        if not names:
            raise InputError("`covariates` has no columns but IDs and traits.")
        if both := [name for name in names if name in traits]:
            raise InputError(f"Column {both[0]!r} is given both as a trait and as a covariate.")
        frame = declared.applied(table.source).read(names)
        for name, column in frame.items():
            if column.dtype.kind in "iuf":
                frame[name] = _without_code(
                    column.to_numpy(float, na_value=np.nan), name, minus_nine, declared
                )
            elif column.dtype.kind in "OUT":
                frame[name] = column.mask(tidy_text(column).isin(["NONE", "-9"]).to_numpy(bool))
        self.rows, self.encoder = table.rows, covariates.Encoder(frame, request)
        self.notes: tuple[str, ...] = (
            *table.notes,
            *self.encoder.notes,
            f"Adjusted for {named([*request.plain, *request.categorical, *request.computed], 12)}.",
        )
        self.complete: Bools = self.rows >= 0
        for name, is_missing in self.encoder.missing().items():
            lacking = is_missing[self.rows] & (self.rows >= 0)
            self.complete &= ~lacking
            if lacking.any():
                self.notes += (f"Left out for a missing {name!r}: {lacking.sum():,}.",)

    def of(self, people: Ints) -> covariates.Covariates:
        return self.encoder.encode(self.rows[people])
