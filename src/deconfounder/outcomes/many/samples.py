"""Pair the samples of a matrix with the rows of a sample sheet, by their IDs."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Ints
from deconfounder.wording import counted, listed

_FILE = re.compile(r"\.(bam|sam|cram|cel|idat|counts?|tab|txt|tsv|sf|results)(\.gz)?$", re.I)
_STAGES = re.compile(
    r"[._-]?(Aligned|ReadsPerGene)\..*|([._-](sorted|sort|markdup|dedup|genes))+$", re.I
)
_MARKS = re.compile(r"\W|_")
_PADDING = re.compile(r"^x?0+(?=\d+$)|^x(?=[\d.])")


def as_text(labels: Iterable[object]) -> list[str]:
    """So that 7, 7.0 and "7" are one ID. A missing one is empty."""
    return [
        label.strip() if isinstance(label, str) and not label.endswith(".0") else _spelt(label)
        for label in labels
    ]


def _spelt(label: object) -> str:
    if (text := str(label).strip()) in ("nan", "None", "<NA>", "NaT"):
        return ""
    return text.removesuffix(".0") if text[:-2].isdecimal() else text


def _loose(ids: list[str]) -> list[str]:
    """Without what R's make.names changes, case, or the zeros that a spreadsheet drops."""
    return [_PADDING.sub("", _MARKS.sub(".", text).lower()) for text in ids]


def _parts(path: str) -> list[str]:
    return ["", *path.replace("\\", "/").split("/")]


def _stems(paths: list[str]) -> list[str]:
    return [_STAGES.sub("", _FILE.sub("", _parts(path)[-1])) for path in paths]


def _own_stems(paths: list[str]) -> list[str]:
    """Without the words, such as _trimmed, with which every file's name ends."""
    stems = _stems(paths)
    files = [stem for stem, path in zip(stems, paths, strict=True) if _FILE.search(path)]
    endings = (files[0][mark.start() :] for mark in _MARKS.finditer(files[0]))
    shared = next((end for end in endings if all(file.endswith(end) for file in files)), "")
    return [stem.removesuffix(shared) for stem in stems]


def _folders(paths: list[str]) -> list[str]:
    return [_parts(path)[-2] for path in paths]


# The ways in which the name of a sample's file may hold its ID.
_FROM_FILES: tuple[Callable[[list[str]], list[str]], ...] = (_stems, _own_stems, _folders)


def column_title(name: object, table: str) -> str:
    return f"{'the unnamed column' if name == '' else f'column {name!r}'} of `{table}`"


@dataclass(frozen=True, eq=False)
class Identifiers:
    """Labels that may be the samples' IDs."""

    title: str  # where they are, for messages
    texts: list[str]
    column: int | None = None  # its position, if they are a column of the table
    is_header: bool = False

    @cached_property
    def loose(self) -> list[str]:
        return _loose(self.texts)

    @cached_property
    def of_files(self) -> list[list[str]]:
        if not any(map(_FILE.search, self.texts[-20:])):
            return []
        return [_loose(form(self.texts)) for form in _FROM_FILES]

    def keeps_apart(self, keys: list[str]) -> bool:
        return len(set(keys)) == len(set(self.texts))


@dataclass(frozen=True, kw_only=True, eq=False)
class Pairing:
    sheet: Identifiers
    matrix: Identifiers
    places: Ints  # of the matched samples in the matrix, in its order
    rows: Ints  # of the same samples in the sheet

    @property
    def overlap(self) -> float:
        """The matched share of all IDs on either side."""
        n_matched = len(np.unique(self.rows))
        return n_matched / (len(self.sheet.texts) + len(self.matrix.texts) - n_matched)

    @property
    def is_numbered(self) -> bool:
        return all(self.sheet.texts[row].replace(".", "").isdecimal() for row in self.rows)

    def contradicts(self, other: "Pairing") -> bool:
        if self.matrix.is_header != other.matrix.is_header:
            return True
        _, own, others = np.intersect1d(self.places, other.places, return_indices=True)
        return bool((self.rows[own] != other.rows[others]).any())

    def repeats(self) -> tuple[Identifiers, str, int] | None:
        """A matched ID that one side has more than once, and how often."""
        for side, matched in ((self.sheet, self.rows), (self.matrix, self.places)):
            counts = Counter(side.texts)
            for text in (side.texts[at] for at in matched):
                if counts[text] > 1:
                    return side, text, counts[text]
        return None


def _paired(sheet: Identifiers, matrix: Identifiers, own: list[str], keys: list[str]) -> Pairing:
    row_of = {key: row for row, key in enumerate(own) if key}
    places = [at for at, key in enumerate(keys) if key in row_of]
    rows = np.array([row_of[keys[at]] for at in places], dtype=int)
    return Pairing(sheet=sheet, matrix=matrix, places=np.array(places, dtype=int), rows=rows)


def _respelt(exact: Pairing) -> Pairing:
    """The pairing under the spelling that matches most, of those that merge no two IDs."""
    sheet, matrix = exact.sheet, exact.matrix
    forms = [(sheet.loose, keys) for keys in (matrix.loose, *matrix.of_files)]
    forms += [(own, matrix.loose) for own in sheet.of_files]
    found = [_paired(sheet, matrix, *form) for form in forms]
    sound = (
        pairing
        for pairing, (own, keys) in zip(found, forms, strict=True)
        if len(pairing.rows) > len(exact.rows) and sheet.keeps_apart(own)
        if len(set(pairing.rows)) == len({matrix.texts[at] for at in pairing.places})
    )
    return max([exact, *sound], key=lambda pairing: len(pairing.rows))


def pair(sheets: Sequence[Identifiers], matrices: Sequence[Identifiers], is_named: bool) -> Pairing:
    """Of the labels on each side, the two that match. ``is_named``: the user gave ``sample``."""
    found = [_paired(s, m, s.texts, m.texts) for s in sheets for m in matrices]
    if not any(len(p.rows) == min(len(p.sheet.texts), len(p.matrix.texts)) for p in found):
        found = list(map(_respelt, found))
    # Numbers match by chance: with row numbers, ages, or the numbers of genes.
    numbered = [p for p in found if len(p.rows) and p.is_numbered and not is_named]
    found = [p for p in found if len(p.rows) and p not in numbered]
    if not found:
        raise _unmatched(sheets, matrices, numbered)
    best = max(found, key=lambda pairing: pairing.overlap)
    if repeats := best.repeats():
        side, text, count = repeats
        raise InputError(
            f"The sample ID {text!r} is in {side.title} {count:,} times. Give each sample its own "
            "ID, or merge technical replicates."
        )
    for rival in found:
        if 2 * rival.overlap >= best.overlap and rival.contradicts(best) and not rival.repeats():
            raise _ambiguous(best, rival)
    if best.is_numbered and 2 * len(best.rows) < min(len(best.sheet.texts), len(best.matrix.texts)):
        raise InputError(
            f"{best.sheet.title.capitalize()} and {best.matrix.title} share only "
            f"{counted(len(best.rows), 'ID')}, which may be chance since they are numbers. Check "
            "that the matrix has its samples' IDs, and leave out the rows of other samples."
        )
    return best


def _ambiguous(best: Pairing, rival: Pairing) -> InputError:
    if best.sheet is rival.sheet:
        return InputError(
            f"The sample IDs match both {best.matrix.title} and {rival.matrix.title}, so it is not "
            "clear which are the samples. Rename or remove the labels that are not theirs."
        )
    return InputError(
        f"Both {best.sheet.title} and {rival.sheet.title} match the matrix's samples, and pair "
        "them differently. Name the column of IDs with `sample`."
    )


def _unmatched(
    sheets: Sequence[Identifiers], matrices: Sequence[Identifiers], numbered: list[Pairing]
) -> InputError:
    if numbered:
        best = max(numbered, key=lambda pairing: pairing.overlap)
        return InputError(
            f"Only numbers match the matrix's labels, as in {best.sheet.title}, and numbers can "
            "match by chance. Name the column of sample IDs with `sample`."
        )
    # Those that differ throughout and are not numbers are the likeliest to have been meant.
    likely = sorted(sheets, key=lambda s: (s.texts[0].isdecimal(), -len(set(s.texts))))
    sides = (*likely[:1], *matrices[:2])
    shown = [f"{side.title} has {listed(filter(None, side.texts), 3)}" for side in sides]
    return InputError(
        f"No sample ID is in both `data` and `matrix`: {'; '.join(shown)}. Give both the same IDs; "
        "an index of numbers counts only if it has a name. Samples are not paired by position."
    )
