"""Covariates, from names or a formula, as numeric columns and as groupings to absorb."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from deconfounder.data import columns
from deconfounder.data.formulas import require_arithmetic
from deconfounder.data.labels import near_duplicates
from deconfounder.data.matrices import MOST_CELLS
from deconfounder.data.names import Name, as_names
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Bools, Floats, Ints, renumbered

# A categorical covariate with more levels than this is absorbed, not expanded.
MOST_INDICATORS = 50
MOST_EXPANDED = 500

_SYNTAX = re.compile(r"[+(`:]| \* |\*\*|\^")
_QUOTED = re.compile(r"`([^`]+)`")
_IN_Q = re.compile(r"""\bQ\((["'])(.+?)\1\)""")
_TEXT = re.compile(r"""(["']).*?\1""")
_AS_CATEGORY = re.compile(r"C\((`[^`]+`|[\w.]+)\)")


def with_indicators(dense: Floats, groupings: Sequence[Ints]) -> Floats:
    """For fits that cannot absorb."""
    if (count := sum(len(np.unique(groups)) for groups in groupings)) > MOST_EXPANDED:
        raise InputError(
            f"This analysis cannot absorb covariates, and {count:,} levels are over its limit of "
            f"{MOST_EXPANDED}."
        )
    return np.hstack([dense, *(groups[:, None] == np.unique(groups)[1:] for groups in groupings)])


@dataclass(frozen=True, kw_only=True, eq=False)
class Covariates:
    dense: Floats  # (rows, columns)
    groupings: list[Ints]
    # For each covariate, its positions among the dense columns and among the groupings.
    terms: dict[Name, tuple[Ints, Ints]]
    reads: dict[Name, list[Name]]  # the columns of the data behind each term
    column_names: list[str]
    # Indicators overlap by construction, so losing some of them is no news.
    is_indicator: Bools

    def expanded(self, kept: Ints) -> Floats:
        """These dense columns, and indicators in place of the groupings."""
        return with_indicators(self.dense[:, kept], self.groupings)

    def take(self, rows: Ints | Bools) -> "Covariates":
        groupings = [renumbered(grouping[rows]) for grouping in self.groupings]
        return replace(self, dense=self.dense[rows], groupings=groupings)


@dataclass(kw_only=True)
class Request:
    """What the user asked for, before any row is read."""

    plain: list[Name] = field(default_factory=list)
    categorical: list[Name] = field(default_factory=list)
    computed: list[Any] = field(default_factory=list)  # formulaic's terms
    inputs: list[Name] = field(default_factory=list)  # the columns that those terms read

    @property
    def names(self) -> list[Name]:
        return [*self.plain, *self.categorical, *self.inputs]

    @property
    def forced(self) -> list[Name]:
        """The columns that are categories whatever they hold."""
        inside = [m.strip("`") for term in self.computed for m in _AS_CATEGORY.findall(str(term))]
        return [*self.categorical, *inside]


def request(covariates: object, known: Sequence[Name]) -> Request:
    """Text that is no column's name is a formula, if it has a formula's signs."""
    wanted, present = Request(), set(known)
    for item in as_names(covariates):
        if isinstance(item, str) and item not in present and _is_formula(item, present):
            _add_formula(wanted, item, present)
        else:
            wanted.plain.append(item)
    return wanted


def _is_formula(text: str, present: set[Name]) -> bool:
    return bool(_SYNTAX.search(text)) or ("*" in text and present.issuperset(text.split("*")))


def _words(text: str) -> set[str]:
    """The names in a term, other than those of functions and their keywords."""
    text = _IN_Q.sub(r"`\2`", text)
    bare = re.sub(r"[\w.]+\s*(\(|=(?!=))", " ", _TEXT.sub(" ", _QUOTED.sub(" ", text)))
    return {*_QUOTED.findall(text), *re.findall(r"[^\W\d]\w*", bare)}


def columns_behind(label: Name, present: Collection[Name]) -> list[Name]:
    """The columns in a term of another package's formula, or else the label itself."""
    words = _words(label) if isinstance(label, str) and _SYNTAX.search(label) else ()
    return [word for word in sorted(words) if word in present] or [label]


def _inputs(term: Any, present: Collection[Name]) -> list[str]:
    """formulaic's own list lacks the columns inside transforms such as bs() and poly()."""
    import formulaic

    required = {str(variable) for variable in formulaic.SimpleFormula([term]).required_variables}
    words = _words(str(term))
    # It also cuts a quoted name at its first dot.
    words |= {factor.expr for factor in term.factors if factor.eval_method.value == "lookup"}
    required -= {word.partition(".")[0] for word in words if "." in word} - words
    return sorted(required | {word for word in words if word in present})


def _add_formula(wanted: Request, text: str, present: set[Name]) -> None:
    import formulaic

    if power := re.search(
        r"(?:^|[+:*])\s*(\w+)\s*(?:\^|\*\*)\s*(\d)", re.sub(r"\(.*?\)|\{.*?\}|`.*?`", "()", text)
    ):
        raise InputError(
            f"In a formula, a bare power means interactions. Write I({power[1]}**{power[2]})."
        )
    try:
        terms = [term for term in formulaic.SimpleFormula(formulaic.Formula(text)) if term.degree]
        for factor in (factor for term in terms for factor in term.factors):
            if factor.eval_method.value == "python":
                require_arithmetic(factor.expr)
        reads = [_inputs(term, present) for term in terms]
    except InputError:
        raise
    except Exception as error:  # formulaic lets Python's own syntax errors through
        reason = str(error).splitlines()[0]
        raise InputError(f"Cannot read the covariate formula {text!r}: {reason}") from None
    for term, variables in zip(terms, reads, strict=True):
        first = term.factors[0]
        if term.degree == 1 and first.eval_method.value == "lookup":
            wanted.plain.append(first.expr)
        elif term.degree == 1 and (match := _AS_CATEGORY.fullmatch(first.expr)):
            wanted.categorical.append(match[1].strip("`"))
        else:
            wanted.computed.append(term)
            wanted.inputs.extend(sorted(map(str, variables)))


def as_they_are(name: Name) -> str:
    return f"write C(`{name}`) in a formula"


class Encoder:
    """Reads the columns first, so that rows with gaps are known before anything is expanded."""

    def __init__(
        self,
        frame: pd.DataFrame,
        wanted: Request,
        known: dict[Name, tuple[Ints, list[Name]]] | None = None,
    ):
        """For one part of a table, ``known`` holds the codes and levels of all its categories."""
        self.wanted, self.is_part = wanted, known is not None
        self.values: dict[Name, Floats] = {}
        self.levels = known or {}
        self.notes: list[str] = []
        for name in dict.fromkeys(wanted.names):
            column, is_forced = frame[name], name in wanted.forced
            if not self.is_part and (is_forced or columns.is_categorical(column)):
                self.levels[name] = columns.codes(column)
                if not is_forced:
                    self.notes += near_duplicates(name, self.levels[name][1], as_they_are(name))
            is_number = column.dtype.kind in "biuf" and (not self.is_part or name in wanted.plain)
            if name not in self.levels or is_number:
                self.values[name] = columns.numbers(column.to_frame(), [name], self.is_part)[:, 0]

    @property
    def measured(self) -> dict[Name, Floats]:
        """The columns that count as numbers."""
        return {name: values for name, values in self.values.items() if name not in self.levels}

    def missing(self) -> dict[Name, Bools]:
        gaps = {name: found < 0 for name, (found, _) in self.levels.items()}
        return gaps | {name: np.isnan(values) for name, values in self.values.items()}

    def encode(self, rows: Ints) -> Covariates:
        blocks: list[Floats] = [np.zeros((len(rows), 0))]
        groupings: list[Ints] = []
        names: list[str] = []
        indicator: list[bool] = []
        terms: dict[Name, tuple[Ints, Ints]] = {}
        nothing = np.zeros(0, dtype=int)

        def add(term: Name, block: Floats, labels: Sequence[str], are_levels: bool) -> None:
            terms[term] = (len(names) + np.arange(len(labels)), nothing)
            blocks.append(block)
            names.extend(labels)
            indicator.extend([are_levels] * len(labels))
            _require_room(len(rows), len(names), term)

        for name in dict.fromkeys([*self.wanted.categorical, *self.wanted.plain]):
            if name in self.values and name not in self.wanted.categorical:
                add(name, self.values[name][rows, None], [str(name)], False)
                continue
            found, levels = self.levels[name]
            found = found[rows]
            is_used = (np.bincount(found, minlength=len(levels)) > 0) | self.is_part
            used, found = np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[found]
            if len(used) > MOST_INDICATORS and not self.is_part:
                terms[name] = (nothing, np.array([len(groupings)]))
                groupings.append(found)
            else:
                block = (found == np.arange(1, len(used))[:, None]).T
                add(name, block, [f"{name}[{levels[u]}]" for u in used[1:]], True)
        reads = {name: [name] for name in terms}
        for term in self.wanted.computed:
            reads[str(term)] = [*_inputs(term, self.wanted.inputs)] or [str(term)]
            matrix = self._compute(term, rows)
            add(str(term), matrix.to_numpy(float), list(matrix.columns), matrix.shape[1] > 1)
        return Covariates(
            dense=np.concatenate(blocks, axis=1, out=np.empty((len(rows), len(names)), order="F")),
            groupings=groupings,
            terms=terms,
            reads=reads,
            column_names=names,
            is_indicator=np.array(indicator, dtype=bool),
        )

    def _compute(self, term: Any, rows: Ints) -> pd.DataFrame:
        import formulaic

        formula = formulaic.SimpleFormula([term])
        used = _inputs(term, self.wanted.inputs)
        width = math.prod(len(self.levels[name][1]) for name in used if name in self.levels)
        _require_room(len(rows), width, str(term))
        inputs = {
            name: self.values[name][rows]
            if name in self.values
            else pd.Categorical.from_codes(self.levels[name][0][rows], self.levels[name][1])
            for name in used
        }
        try:
            with np.errstate(all="ignore"):
                matrix = formula.get_model_matrix(
                    pd.DataFrame(inputs), context={}, ensure_full_rank=False, na_action="ignore"
                )
            broken = ~np.isfinite(matrix.to_numpy(float)).all(axis=1)
        except Exception as error:  # a term is Python, and can raise anything
            raise InputError(f"Cannot compute the covariate {str(term)!r}: {error}") from None
        if self.is_part and (
            matrix.model_spec.transform_state or set(used) & {*self.values} & {*self.levels}
        ):
            raise InputError(
                f"The covariate {str(term)!r} depends on all rows at once, and the table is too "
                "large to hold. Compute it as a column, or use powers such as I(age**2)."
            )
        if broken.any():
            raise InputError(
                f"The covariate {str(term)!r} is infinite or undefined in {broken.sum():,} of "
                f"{len(rows):,} rows, first in data row {rows[broken][0] + 1:,}. Change the term."
            )
        return matrix


def _require_room(n_rows: int, width: int, term: Name) -> None:
    if n_rows * width > MOST_CELLS:
        raise InputError(
            f"With {term!r} the covariates have {width:,} columns of {n_rows:,} rows, over the "
            f"limit of {MOST_CELLS:,} cells. Give interactions of categories as one text column, "
            "which is absorbed and takes no room."
        )
