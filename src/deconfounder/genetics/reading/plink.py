"""PLINK 1 and PLINK 2 filesets."""

import io
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from deconfounder.data.files.filesets import PLINK_MEMBERS
from deconfounder.data.files.opening import open_bytes, reading
from deconfounder.data.files.text_files import read_spaced
from deconfounder.errors import InputError
from deconfounder.genetics.reading.genotypes import Genotypes
from deconfounder.numerics.arrays import Ints
from deconfounder.numerics.blocks import spans
from deconfounder.numerics.packed import to_bed
from deconfounder.wording import listed

BED_START = b"\x6c\x1b\x01"
_BIM = ["CHROM", "ID", "CM", "POS", "ALT", "REF"]
_FAM = ["FID", "IID", "PAT", "MAT", "SEX"]


@dataclass(frozen=True)
class BedRows:
    path: Path
    width: int

    def __call__(self, variants: slice) -> Ints:
        count, start = variants.stop - variants.start, len(BED_START) + variants.start * self.width
        with reading(self.path):
            rows = np.fromfile(self.path, np.uint8, count * self.width, offset=start)
            return rows.reshape(count, self.width)


@dataclass(frozen=True, eq=False)
class PgenRows:
    path: Path
    n_people: int
    allele_offsets: Ints | None  # where some variants have more than two alleles

    def __call__(self, variants: slice) -> Ints:
        import pgenlib

        parts, first = [], variants.start
        with (
            reading(self.path),
            pgenlib.PgenReader(
                bytes(self.path), self.n_people, allele_idx_offsets=self.allele_offsets
            ) as reader,
        ):
            for span in spans(variants.stop - first, self.n_people, 1 << 22):
                counts = np.empty((span.stop - span.start, self.n_people), np.int8)
                reader.read_range(first + span.start, first + span.stop, counts)
                parts.append(to_bed(counts & 3))  # a missing call, -9, becomes 3
        return np.vstack(parts)


def _members(path: Path) -> list[Path]:
    """The files of genotypes, variants and people."""
    named = [kind for kind, others in PLINK_MEMBERS.items() if path.suffix in (kind, *others)]
    prefix = path.with_suffix("") if named else path
    present = [kind for kind in named or PLINK_MEMBERS if Path(f"{prefix}{kind}").is_file()]
    if len(present) > 1:
        raise InputError(f"There are both '{prefix}.bed' and '{prefix}.pgen'. Name the one to use.")
    if not present:
        missing = listed([f"{prefix}{kind}" for kind in named or PLINK_MEMBERS]).replace(
            " and ", " or "
        )
        raise InputError(f"There is no file {missing}. Give the prefix of a PLINK fileset.")
    files = [Path(f"{prefix}{kind}") for kind in (present[0], *PLINK_MEMBERS[present[0]])]
    if not files[1].exists() and (packed := Path(f"{files[1]}.zst")).exists():
        files[1] = packed
    for file in files:
        if not file.is_file():
            raise InputError(f"There is no file '{file}', which '{files[0]}' needs.")
    return files


def _read_text(path: Path, first_names: tuple[str, ...]) -> tuple[pd.DataFrame, list[str] | None]:
    """All cells as text, and the header if the last line of comments is one."""
    with reading(path), io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig") as text:
        comments = []
        while (line := text.readline()).startswith("#"):
            comments.append(line)
        header = comments[-1][1:].split() if comments else []
        is_header = bool(header) and header[0] in first_names
    if not line:
        raise InputError(f"'{path}' has no rows.")
    # INFO, in a .pvar, may hold spaces.
    separator = "\t" if "INFO" in header and "\t" in line else r"\s+"
    cells = read_spaced(path, len(comments), separator=separator)
    if is_header and len(header) != cells.shape[1]:
        raise InputError(f"'{path}' names {len(header)} columns but has {cells.shape[1]}.")
    return cells, header if is_header else None


def _named(cells: pd.DataFrame, names: list[str], needed: list[str], path: Path) -> pd.DataFrame:
    if len(names) != cells.shape[1] or any(names.count(name) != 1 for name in needed):
        raise InputError(
            f"'{path}' has {cells.shape[1]} columns, and needs one each for {listed(needed)}."
        )
    return cells.set_axis(names, axis=1)


def _variants(path: Path) -> pd.DataFrame:
    cells, header = _read_text(path, ("CHROM",))
    usual = [name for name in _BIM if name != "CM" or cells.shape[1] != 5]
    cells = _named(cells, header or usual, ["CHROM", "POS", "ID", "REF", "ALT"], path)
    if not (is_whole := cells["POS"].str.fullmatch(r"-?\d{1,15}").to_numpy(bool)).all():
        row = int(is_whole.argmin())
        raise InputError(
            f"Row {row + 1:,} of '{path}' has the position {cells['POS'].iloc[row]!r}, which is "
            "not a whole number."
        )
    names = {"CHROM": "chromosome", "POS": "position", "ALT": "allele", "REF": "other_allele"}
    variants = cells.set_index("ID")[list(names)].rename(columns=names).rename_axis("variant")
    return variants.astype({"position": "int64[pyarrow]"}).astype({"position": np.int64})


def require_distinct(people: pd.Index, source: object) -> None:
    if people.has_duplicates:
        twice = people[people.duplicated()]
        raise InputError(
            f"{source} has {listed(twice.unique(), 3)} more than once. Keep one row for each "
            "person."
        )


def _people(path: Path) -> tuple[pd.Index, pd.DataFrame]:
    cells, header = _read_text(path, ("FID", "IID"))
    further = [f"PHENO{at + 1}" for at in range(cells.shape[1] - len(_FAM))]
    cells = _named(cells, header or _FAM + further, ["IID"] if header else _FAM, path)
    people = pd.MultiIndex.from_frame(cells.assign(FID=cells.get("FID", "0"))[["FID", "IID"]])
    require_distinct(people, f"'{path}'")
    return people, cells.drop(columns=[*_FAM, "SID"], errors="ignore")


def _bed_rows(path: Path, n_people: int, n_variants: int) -> BedRows:
    with reading(path), path.open("rb") as stream:
        start = stream.read(3)
    if start != BED_START:
        kinds = {
            b"\x6c\x1b\x00": "a sample-major .bed file. Convert it with plink --make-bed",
            b"\x6c\x1b\x10": "a PLINK 2 file. Name it .pgen, beside its .pvar and .psam",
        }
        kind = kinds.get(start, f"not a PLINK .bed file: it starts with {start.hex(' ')!r}")
        raise InputError(f"'{path}' is {kind}.")
    rows = BedRows(path.resolve(), -(-n_people // 4))
    if (size := path.stat().st_size) != (expected := 3 + n_variants * rows.width):
        raise InputError(
            f"'{path}' has {size:,} bytes, but {n_people:,} people and {n_variants:,} variants "
            f"need {expected:,}. It is cut short, or belongs to other .bim and .fam files."
        )
    return rows


def _pgen_rows(path: Path, n_people: int, variants: pd.DataFrame) -> PgenRows:
    if not find_spec("pgenlib"):
        raise InputError(f"Reading '{path}' needs pgenlib. Install deconfounder's `pgen` extra.")
    import pgenlib

    alleles = 2 + variants["allele"].str.count(",").to_numpy(int)
    offsets = np.append(0, alleles.cumsum()).astype(np.uintp) if alleles.max() > 2 else None
    with reading(path):
        pgenlib.PgenReader(bytes(path), n_people, len(variants), allele_idx_offsets=offsets).close()
    return PgenRows(path.resolve(), n_people, offsets)


def open_fileset(path: Path) -> Genotypes:
    calls, variant_file, people_file = _members(path)
    variants, (people, traits) = _variants(variant_file), _people(people_file)
    rows: BedRows | PgenRows
    notes = []
    if calls.suffix == ".bed":
        rows = _bed_rows(calls, len(people), len(variants))
    else:
        rows = _pgen_rows(calls, len(people), variants)
        notes.append("The file's hard calls were used, not any dosages.")
        if rows.allele_offsets is not None:
            notes.append("Of several ALT alleles, the first is tested against all other alleles.")
            variants["allele"] = variants["allele"].str.replace(",.*", "", regex=True)
    return Genotypes(
        people=people,
        variants=variants,
        rows=rows,
        file=people_file,
        traits=traits,
        notes=tuple(notes),
    )
