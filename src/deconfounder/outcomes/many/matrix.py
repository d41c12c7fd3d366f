"""A matrix of outcomes in any form, with a row for each sample that the sample sheet has."""

import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray

from deconfounder.data import columns
from deconfounder.data.files.grids import read_grid, require_room
from deconfounder.data.files.opening import reading, require_file
from deconfounder.data.matrices import require_dense_room
from deconfounder.data.missing import Missing
from deconfounder.data.names import Name, unknown_name
from deconfounder.data.sources import Source, of_frame, with_names
from deconfounder.data.tables import open_table
from deconfounder.data.totals import Tally, require_no_totals
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Bools, Ints
from deconfounder.outcomes.many.samples import Identifiers, Pairing, as_text, column_title, pair
from deconfounder.wording import counted, listed, named

# What htseq-count and STAR put among the genes, for the reads that they gave to none.
_UNASSIGNED = [
    *(
        prefix + name
        for prefix in ("__", "X__", "")
        for name in ("no_feature", "too_low_aQual", "not_aligned", "alignment_not_unique")
    ),
    *("__ambiguous", "X__ambiguous", "N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"),
]
_TALLIED_SAMPLES = 6  # which are enough to show a row of totals
_NO_HEADING = ("", "X", "Unnamed: 0")
# Columns that describe the genes, though they may hold numbers.
_ANNOTATION = re.compile(
    r"(gene.?|effective.?)?(chr|chrom|chromosome|start|end|strand|length|width|gc|entrez.*)", re.I
)


@dataclass(frozen=True, kw_only=True, eq=False)
class SampleMatrix:
    values: NDArray[Any]  # (samples, outcomes) of any type of number; it may be the user's own
    names: list[Name]  # of the outcomes
    rows: Ints  # each sample's row in the sheet
    ids: pd.Index | None = None  # as the sheet has them; None if the matrix has no labels
    # Where only some of the rows of ``values`` are samples of the sheet, which those are.
    places: Ints | None = None
    notes: Sequence[str] = ()


def is_annotated(data: Any) -> bool:
    """Whether this is AnnData or its file."""
    if isinstance(data, str | os.PathLike):
        return Path(data).suffix.lower() == ".h5ad"
    return any(kind.__name__ == "AnnData" for kind in type(data).__mro__)


def open_annotated(data: Any) -> Any:
    if not isinstance(data, str | os.PathLike):
        return data
    require_file(path := Path(data).expanduser())
    try:
        import anndata
    except ImportError:
        raise InputError(
            f"Reading '{path}' needs anndata: pip install 'deconfounder[anndata]'."
        ) from None
    with reading(path), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of old formats, and of repeats that are refused later
        return anndata.read_h5ad(path)


def of_layer(data: Any, layer: str | None) -> SampleMatrix:
    """AnnData's samples are the rows of its own sheet."""
    owner = data.raw if layer == "raw" and layer not in data.layers else data
    if owner is None or (owner is data and layer is not None and layer not in data.layers):
        raise unknown_name(layer, filter(None, data.layers), "layer")
    if (values := owner.X if layer is None or owner is not data else data.layers[layer]) is None:
        raise InputError("The AnnData has no X. Name one of its layers as `matrix`.")
    return SampleMatrix(
        values=_array(values),
        names=owner.var_names.tolist(),
        rows=np.arange(data.n_obs),
        ids=data.obs_names,
    )


def _array(values: Any) -> NDArray[Any]:
    if len(shape := values.shape) != 2 or 0 in shape:
        raise InputError(f"`matrix` must have rows and columns, not the shape {shape}.")
    require_room(*shape)
    values = values.to_memory() if hasattr(values, "to_memory") else values
    if scipy.sparse.issparse(values):
        require_dense_room(*shape)
        values = values.toarray()
    if np.ma.is_masked(values):
        values = values.astype(float).filled(np.nan)
    if (values := np.asarray(values)).dtype.kind in "biuf":
        return values
    return columns.numbers(pd.DataFrame(values), range(shape[1]), allow_empty=True)


def joined(matrix: Any, sheet: Source, sample: Name, missing: Missing) -> SampleMatrix:
    """``sample`` is the sheet's column of IDs, or None to find it."""
    if is_annotated(matrix):
        own = of_layer(open_annotated(matrix), None)
        matrix = pd.DataFrame(own.values, own.ids, own.names, copy=False)
    elif isinstance(matrix, str | os.PathLike):
        matrix = read_grid(Path(matrix).expanduser())
    elif isinstance(matrix, np.ndarray) or scipy.sparse.issparse(matrix):
        return _in_order(_array(matrix), sheet, sample)
    elif not isinstance(matrix, pd.DataFrame):
        matrix = _frame(matrix)
    if 0 in matrix.shape:
        raise InputError(f"`matrix` must have rows and columns, not the shape {matrix.shape}.")
    require_room(*matrix.shape)
    if matrix.index.nlevels > 1 or matrix.columns.nlevels > 1:
        raise InputError("`matrix` has several levels of labels. Keep one, with `droplevel`.")
    kinds = np.array([dtype.kind for dtype in matrix.dtypes.to_numpy()])
    is_number = np.isin(kinds, list("biuf"))
    found = pair(
        _sheet_ids(sheet, sample), _matrix_ids(matrix, is_number, sample), sample is not None
    )
    arranged = _samples_across if found.matrix.is_header else _samples_down
    return arranged(matrix, is_number, found, sheet, missing)


def _frame(matrix: Any) -> pd.DataFrame:
    try:
        source = open_table(matrix)
    except InputError:
        raise InputError(
            "`matrix` must be a frame, an array, a sparse matrix, AnnData or the path of a file, "
            f"not a {type(matrix).__name__}."
        ) from None
    return with_names(source.reader(list(range(len(source.columns))), []), source.columns)


def _in_order(values: NDArray[Any], sheet: Source, sample: Name) -> SampleMatrix:
    """An array has no IDs, so it is taken only where it can be meant in one way."""
    n_rows, shape = len(sheet.reader([0], [0])), "{:,} by {:,}".format(*values.shape)
    fix = "Give it as a frame that is labelled with the samples' IDs."
    if sample is not None:
        raise InputError(f"`matrix` is an array, and has no IDs to match with {sample!r}. {fix}")
    if values.shape.count(n_rows) == 2:
        raise InputError(f"`matrix` is {shape}, so its samples could be rows or columns. {fix}")
    if n_rows not in values.shape:
        raise InputError(
            f"`matrix` is {shape} and has no IDs, but `data` has {counted(n_rows, 'row')}. {fix}"
        )
    side, values = ("rows", values) if len(values) == n_rows else ("columns", values.T)
    return SampleMatrix(
        values=values,
        names=list(range(values.shape[1])),
        rows=np.arange(n_rows),
        notes=[f"The matrix has no IDs, so its {side} were taken as the rows of `data`, in order."],
    )


def _is_labelled(index: pd.Index) -> bool:
    """Unnamed numbers are only positions, perhaps those before the rows were sorted."""
    return index.nlevels == 1 and (index.name is not None or index.dtype.kind not in "iuf")


def _sheet_ids(sheet: Source, sample: Name) -> list[Identifiers]:
    places = [at for at, name in enumerate(sheet.columns) if sample in (None, name)]
    frame = sheet.reader(places or [0], places or [0])
    if not len(frame):
        raise InputError("The table has no rows.")
    found = [
        Identifiers(column_title(sheet.columns[at], "data"), as_text(column.tolist()), at)
        for at, (_, column) in zip(places, frame.items(), strict=False)
        if sample is not None or column.dtype.kind != "f" or not (column % 1).any()
    ]
    if _is_labelled(frame.index) and (sample is None or (not found and sample == frame.index.name)):
        found.append(Identifiers("the index of `data`", as_text(frame.index.tolist())))
    if sample is not None and not found:
        raise unknown_name(sample, sheet.columns)
    return found


def _matrix_ids(frame: pd.DataFrame, is_number: Bools, sample: Name) -> list[Identifiers]:
    found, header = [], frame.columns
    if _is_labelled(header) or not header.equals(pd.RangeIndex(len(header))):
        found.append(Identifiers("the header of `matrix`", as_text(header.tolist()), None, True))
    if _is_labelled(frame.index):
        found.append(Identifiers("the index of `matrix`", as_text(frame.index.tolist())))
    # A column of numbers is an outcome or a sample, unless it has the name of the IDs.
    texts = np.flatnonzero(~is_number)
    own = np.flatnonzero(header.isin([sample]))
    for at in sorted({*texts[:3], *texts[-1:], *own}):
        title = column_title(header[at], "matrix")
        found.append(Identifiers(title, as_text(frame.iloc[:, at].tolist()), at))
    if not found:
        raise InputError(
            "`matrix` has no sample IDs in its header, its index or a column. Label it, or if its "
            "samples are in the order of `data`, give it as an array."
        )
    return found


def _numbers(frame: pd.DataFrame, places: Ints, is_number: Bools, missing: Missing) -> NDArray[Any]:
    """These columns, and where they are one block of the frame, with no copy."""
    is_run = len(places) == places[-1] - places[0] + 1
    part = frame.iloc[:, slice(places[0], places[-1] + 1) if is_run else places]
    if is_number[places].all():
        is_plain = all(isinstance(dtype, np.dtype) for dtype in set(part.dtypes.to_numpy()))
        if is_plain and (values := part.to_numpy()).dtype.kind != "O":
            return values
        return part.to_numpy(float, na_value=np.nan)
    names = part.columns.tolist()
    if not part.columns.is_unique:
        raise _repeated(part.columns)
    source = Missing(everywhere=missing.everywhere).applied(of_frame(part.infer_objects()))
    part = with_names(source.reader(list(range(len(names))), []), names)
    return columns.numbers(part, names, allow_empty=True)


def _gene_column(frame: pd.DataFrame, is_number: Bools, others: Ints) -> int | None:
    """Of the columns that are no samples, the one that names the rows, unless the index does."""
    if _is_labelled(frame.index):
        return None

    def is_id(at: int) -> bool:
        column = frame.iloc[:, at]
        return not is_number[at] or (at < 2 and column.is_unique and not (column % 1).any())

    candidates = [at for at in others.tolist() if is_id(at)]
    if len(candidates) > 1 and frame.columns[candidates[0]] in _NO_HEADING:
        # R and pandas write the rows' numbers before the genes, with holes after a filter.
        numbers = pd.to_numeric(frame.iloc[:, candidates[0]], errors="coerce").astype(float)
        is_alternative = frame.iloc[:, candidates[1]].is_unique and not is_number[candidates[1]]
        if numbers.notna().all() and (is_alternative or (np.diff(numbers) == 1).all()):
            return candidates[1]
    return next(iter(candidates), None)


def _samples_across(
    frame: pd.DataFrame, is_number: Bools, found: Pairing, sheet: Source, missing: Missing
) -> SampleMatrix:
    others = np.setdiff1d(np.arange(frame.shape[1]), found.places)
    at = _gene_column(frame, is_number, others)
    labels = frame.index if at is None else frame.iloc[:, at]
    others = others[others != at]
    is_known = np.array([bool(_ANNOTATION.fullmatch(found.matrix.texts[o])) for o in others], bool)
    is_sample = is_number[others] & ~is_known
    notes = _pairing_notes(found, [found.matrix.texts[o] for o in others[is_sample]])
    if unused := [name for name in frame.columns[others[~is_sample]] if name != ""]:
        notes.append(f"Columns of the matrix that are not samples were ignored: {named(unused)}.")
    values, some = _numbers(frame, found.places, is_number, missing), slice(_TALLIED_SAMPLES)
    require_no_totals([Tally.of(frame.columns[found.places[some]], values[:, some].astype(float))])
    return SampleMatrix(
        values=values.T,
        names=labels.tolist(),
        rows=found.rows,
        ids=_ids(found, sheet),
        notes=notes,
    )


def _samples_down(
    frame: pd.DataFrame, is_number: Bools, found: Pairing, sheet: Source, missing: Missing
) -> SampleMatrix:
    # A column that the sheet has too describes the samples, and is no outcome.
    is_outcome = ~frame.columns.isin([*sheet.columns, "", "Unnamed: 0"])
    if not is_number.all():
        kinds = frame.infer_objects().dtypes.to_numpy()
        for at in np.flatnonzero([dtype.kind not in "biuf" for dtype in kinds]):
            is_outcome[at] &= not columns.is_words(frame.iloc[:, at])
    is_unused = ~is_outcome
    if (own := found.matrix.column) is not None:
        is_outcome[own] = is_unused[own] = False
    if not is_outcome.any():
        raise InputError("`matrix` has no column of numbers that `data` does not have too.")
    others = np.setdiff1d(np.arange(len(frame)), found.places)
    notes = _pairing_notes(found, [found.matrix.texts[at] for at in others])
    if unused := [name for name in frame.columns[is_unused] if name != ""]:
        notes.append(f"Columns of the matrix that are not outcomes were ignored: {named(unused)}.")
    return SampleMatrix(
        values=_numbers(frame, np.flatnonzero(is_outcome), is_number, missing),
        names=frame.columns[is_outcome].tolist(),
        rows=found.rows,
        ids=_ids(found, sheet),
        places=found.places,
        notes=notes,
    )


def _ids(found: Pairing, sheet: Source) -> pd.Index:
    at = found.sheet.column
    frame = sheet.reader([at or 0], [at or 0])
    ids = frame.index if at is None else pd.Index(frame.iloc[:, 0], name=sheet.columns[at] or None)
    return ids[found.rows]


def _pairing_notes(found: Pairing, extra: list[str]) -> list[str]:
    ids, notes = found.sheet.texts, []
    pairs = [(found.matrix.texts[a], ids[b]) for a, b in zip(found.places, found.rows, strict=True)]
    if respelt := [(theirs, own) for theirs, own in pairs if theirs != own]:
        notes.append(
            f"The matrix spells {counted(len(respelt), 'sample ID')} differently: "
            "{!r} was taken for {!r}.".format(*respelt[0])
        )
    absent = [ids[row] or "no ID" for row in np.setdiff1d(np.arange(len(ids)), found.rows)]
    for side, other, lost in (("`data`", "the matrix", absent), ("the matrix", "`data`", extra)):
        if lost:
            notes.append(
                f"Left out, as in {side} but not in {other}: {counted(len(lost), 'sample')} "
                f"({named(lost)})."
            )
    return notes


def _repeated(names: pd.Index) -> InputError:
    repeats = names[names.duplicated()].unique()
    return InputError(
        f"The matrix repeats {counted(len(repeats), 'name')} of outcomes: {listed(repeats)}. Use "
        "IDs that differ, such as Ensembl's in place of symbols, or merge the repeats."
    )


def real_outcomes(names: list[Name]) -> tuple[Bools, list[str]]:
    """Which are not tallies of unassigned reads. Each must have a name of its own."""
    index = pd.Index(names, dtype=object, tupleize_cols=False)
    if (unnamed := index.isna() | (index == "")).any():
        raise InputError(
            f"The matrix has no name for {counted(unnamed.sum(), 'outcome')}, first for number "
            f"{unnamed.argmax() + 1:,}. Name them or leave them out."
        )
    if not index.is_unique:
        raise _repeated(index)
    tallies = index.isin(_UNASSIGNED)
    note = f"Left out, as reads that belong to no gene: {named(index[tallies])}."
    return ~tallies, [note] * bool(tallies.any())
