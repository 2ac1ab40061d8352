"""A table from a user's file, and its columns as numbers."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flashkernels.bench import StudyError

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-")
WITH_POINT = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
WITH_COMMA = WITH_POINT.replace(r"\.", ",")
GROUPED = r"[+\-\N{MINUS SIGN}]?[0-9]{1,3}(?:[.,'\s][0-9]{3})+(?:[.,][0-9]+)?"  # by thousands
_THOUSANDS = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"  # which may as well be a fraction
_PANDAS_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")
_LEAST_COUNTED = 10  # fewer values may count up by chance


@dataclass
class Table:
    """Cells as the file holds them. Its methods take columns out, and note what they decide.

    Attributes:
        cells: Indexed by the row's number in the file, and the column's position from 0.
        names: By position, or empty for a file without a header.
        unit: What that index counts.
        delimiter: Between semicolons, 1.234 may be a thousand and more.
        decimal: The decimal mark, if the user has given it.
    """

    cells: pd.DataFrame
    names: Sequence[str] = ()
    unit: str = "row"
    delimiter: str = ","
    decimal: str | None = None
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.cells.empty:
            raise StudyError("there are no rows of data")
        self._positions = range(self.cells.columns[-1] + 1)

    def pop(self, key: str) -> pd.Series:
        """Take out the column with this name, in any case, or failing that this position."""
        found = [p for p, name in enumerate(self.names) if _folded(name) == _folded(key)]
        if not found and re.fullmatch(r"-?[0-9]+", key):
            count = len(self._positions)
            found = [self._positions[int(key)]] if -count <= int(key) < count else []
        if len(found) > 1:
            raise StudyError(f"columns {found} are all named {key!r}: give a position")
        if not found:
            known = f"named {listed(self.names)}" if self.names else "without names"
            raise StudyError(
                f"there is no column {key!r}, only columns 0 to {self._positions[-1]}, {known}"
            )
        if found[0] not in self.cells:
            raise StudyError(f"column {key!r} is empty, or is given twice")
        return self.cells.pop(found[0])

    def numbers(self) -> NDArray[np.float64]:
        """The columns that are left, without those that only number the rows. All are finite."""
        for position in list(self.cells):
            if self._is_index(self.cells[position]):
                self.notes.append(f"left out {self.column(position)}, an index of the rows")
                del self.cells[position]
        if self.cells.empty:
            raise StudyError("there are no columns of numbers")
        text = {p: as_text(x) for p, x in self.cells.items() if x.dtype.kind not in "biufc"}
        has_commas = self.decimal == "," if self.decimal else self._has_commas(text.values())
        parsed = {position: self._parsed(cells, has_commas) for position, cells in text.items()}
        return np.column_stack([self._real(parsed.get(p, x)) for p, x in self.cells.items()])

    def column(self, position: int) -> str:
        name = self.names[position] if self.names else ""
        return f"column {name!r}" if name else f"column {position}"

    def fault(self, where: pd.Series, problem: str) -> StudyError:
        """An error about the first true cell of a column."""
        return StudyError(f"{self.unit} {where.idxmax()}, {self.column(where.name)}: {problem}")

    def _is_index(self, column: pd.Series) -> bool:
        name = self.names[column.name] if self.names else None
        is_first = column.name == self.cells.columns[0]
        if (name == "" and is_first and any(self.names)) or _PANDAS_INDEX.fullmatch(name or ""):
            return True  # as pandas and R write theirs
        if len(column) < _LEAST_COUNTED or (first := str(column.iloc[0])) not in ("0", "1"):
            return False
        return list(map(str, column)) == [str(int(first) + row) for row in range(len(column))]

    def _has_commas(self, columns: Collection[pd.Series]) -> bool:
        """By the cells that prove one decimal mark or the other. A mark in doubt is refused."""
        points = [_proofs(cells, ".", WITH_POINT) for cells in columns]
        commas = [_proofs(cells, ",", WITH_COMMA) for cells in columns]
        for cells, *proofs in zip(columns, points, commas, strict=True):
            # Other columns settle it, unless this one also has whole numbers, as counts would.
            if any(proofs) or (any(points + commas) and not cells.str.fullmatch(r"-?\d+").any()):
                continue
            may_group = cells.str.contains(",") | (self.delimiter == ";")
            if (doubtful := may_group & cells.str.fullmatch(_THOUSANDS)).any():
                raise self.fault(
                    doubtful,
                    f"{cells[doubtful].iloc[0]!r} may be a fraction or a whole number. Name "
                    "the decimal mark with data.decimal=comma or data.decimal=point",
                )
        return sum(commas) > sum(points)

    def _parsed(self, cells: pd.Series, has_commas: bool) -> pd.Series:
        cells = cells.str.replace("\N{MINUS SIGN}", "-")
        wrong = ~cells.str.fullmatch(WITH_COMMA if has_commas else WITH_POINT)
        if not wrong.any():
            return cells.str.replace(",", ".").astype(np.float64)
        if (truths := cells.str.lower()).isin(["true", "false"]).all():
            return truths == "true"
        cell = cells[wrong].iloc[0]
        problem = f"{cell[:40]!r} is not a number. Correct it, or {self._leave_out(cells)}"
        if cell.lower() in MISSING:
            problem = f"a value is missing. Fill it in, or {self._leave_out(cells)}"
        elif re.fullmatch(f"{GROUPED}|{WITH_POINT}|{WITH_COMMA}", cell):
            problem = (
                f"{cell!r} is not a number with a decimal {'comma' if has_commas else 'point'}. "
                "Save the file with one decimal mark, and no thousands separators"
            )
        elif self.unit == "line" and wrong.iloc[0] and wrong.sum() == 1:
            problem += ". If this line is the header, put it first and give data.header=true"
        raise self.fault(wrong, problem)

    def _real(self, column: pd.Series) -> NDArray[np.float64]:
        if column.dtype.kind not in "biuf":
            raise StudyError(f"{self.column(column.name)} holds {column.dtype}, not real numbers")
        values = column.astype(np.float64)
        if (wrong := ~np.isfinite(values)).any():
            remedy = f"Fill it in, or {self._leave_out(column)}"
            raise self.fault(wrong, f"a value is missing or infinite. {remedy}")
        return values.to_numpy()

    def _leave_out(self, column: pd.Series) -> str:
        name = self.names[column.name] if self.names else ""
        key = name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else column.name
        return f"leave the column out with data.ignore={key}"


def _proofs(cells: pd.Series, mark: str, pattern: str) -> int:
    """How many cells have this mark where it can only be a decimal one."""
    marked = cells[cells.str.contains(mark, regex=False)]
    return int((marked.str.fullmatch(pattern) & ~marked.str.fullmatch(_THOUSANDS)).sum())


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.casefold())


def as_text(cells: pd.Series) -> pd.Series:
    """A column's cells as strings with composed accents. A missing one is empty."""
    return cells.astype(str).mask(cells.isna(), "").str.normalize("NFC")


def listed(names: Sequence[str], most: int = 12) -> str:
    """For a message."""
    return ", ".join(map(repr, names[:most])) + (" and more" if len(names) > most else "")
