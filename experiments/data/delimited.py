"""Find the table in a CSV file as people save it: its delimiter, title, header and rows."""

import codecs
import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from experiments.data.table import MISSING, Table
from experiments.harness.study import StudyError

# A later one may also stand inside the cells that an earlier one separates.
_DELIMITERS = "\t;|, "
_SAMPLE = 200  # rows that the layout is judged by
_NUMERIC = re.compile(r"[+\-\N{MINUS SIGN}]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")

Cells = list[str]


def read(path: Path) -> Table:
    """Only empty rows and a title are passed over. Any other row is the header, or is data."""
    text = _text(path)
    delimiter = _delimiter(text)
    rows = dict(_rows(text, delimiter))
    if not rows:
        raise StudyError("the file is empty")
    lines, sample = list(rows), list(itertools.islice(rows.values(), _SAMPLE))
    width = statistics.mode(map(len, reversed(sample)))
    header = _header(sample, width)
    title = _title_length(sample, width) if header is None else header
    names = [] if header is None else _names(sample[header], width)
    body = {line: rows[line] for line in lines[title + bool(names) :]}

    for line, row in body.items():
        # Under a header a short row lacks values, which may be those of a column left out.
        if len(row) > len(names) if names else len(row) != width:
            others = f"the header has {len(names)}" if names else f"most have {width}"
            raise StudyError(f"line {line} has {len(row)} fields, but {others}")
    if delimiter == "," and not names:
        _refuse_split_decimals(body)

    width = len(names) or width
    padded = [row + [""] * (width - len(row)) for row in body.values()]
    cells = pd.DataFrame(padded, list(body), range(width), dtype=str)
    used = [p for p in cells if (names and names[p]) or (cells[p] != "").any()]
    notes = [f"passed over line {line}, a title" for line in lines[:title]]
    notes.append(f"line {lines[title]} is the header" if names else "there is no header")
    return Table(cells[used], names, unit="line", point_may_group=delimiter == ";", notes=notes)


def _text(path: Path) -> str:
    """Numbers read the same in any code page, so one needs no guessing: its letters are escaped."""
    raw = path.read_bytes()
    is_wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = raw.decode("utf-16" if is_wide else "utf-8-sig", "backslashreplace")
    if "\0" in text:
        raise StudyError("the file is not text in a known encoding: save it as CSV in UTF-8")
    return text


def _rows(text: str, delimiter: str, strict: bool = True) -> Iterator[tuple[int, Cells]]:
    """Each row that has content, up to its last cell that has, with the line that it starts on."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise StudyError(f"line {line} is not valid CSV, so check its quotes: {error}") from None


def _delimiter(text: str) -> str:
    """The first that splits most rows. `csv.Sniffer` is misled by titles and decimal commas."""
    head = "\n".join(text[: 1 << 17].splitlines()[:_SAMPLE])  # within csv's limit on a field
    for delimiter in _DELIMITERS:
        splits = [len(row) > 1 for _, row in _rows(head, delimiter, strict=False)]
        if 2 * sum(splits) > len(splits):
            return delimiter
    return ";" if re.search(r";\s*$", head, re.MULTILINE) else ","  # a single column


def _header(rows: Sequence[Cells], width: int) -> int | None:
    """The first row that names the columns of numbers, if it comes before their first values."""
    full = [row for row in rows[len(rows) // 2 :] if len(row) >= width]
    numeric = [p for p in range(width) if 2 * sum(_is_number(row[p]) for row in full) > len(full)]
    for index, row in enumerate(rows):
        if len(row) < width:
            continue
        cells = [row[position] for position in numeric]
        named = cells[1:] if len(cells) > 1 and not cells[0] else cells  # an index has no name
        if all(map(_is_name, named)) or _numbers_the_columns(row, rows[index + 1 :]):
            return index
        if all(map(_is_number, cells)):
            break
    return None


def _names(header: Cells, width: int) -> Cells:
    """Without the # that NumPy writes before them."""
    first, *rest = header
    return rest if first == "#" and len(rest) == width else [first.removeprefix("# "), *rest]


def _numbers_the_columns(row: Cells, below: Sequence[Cells]) -> bool:
    """Whether this is the header 0, 1, 2, ... of pandas, and cannot be one more row of integers."""
    counted = [position for position, cell in enumerate(row) if _is_number(cell)]
    if len(counted) < 2 or [row[p] for p in counted] != [str(n) for n in range(len(counted))]:
        return False
    values = (other[p] for other in below for p in counted if p < len(other))
    return not row[0] or any(re.search(r"\d[.,]\d", value) for value in values)


def _title_length(rows: Sequence[Cells], width: int) -> int:
    """With no header to end it, a title is the rows that hold a single piece of text."""

    def is_title(row: Cells) -> bool:
        return width > 1 and len(row) == 1 and _is_name(row[0])

    return len(list(itertools.takewhile(is_title, rows)))


def _refuse_split_decimals(rows: dict[int, Cells]) -> None:
    joined = {line: ",".join(row) for line, row in rows.items()}
    if joined and all(re.fullmatch(r"-?\d+,\d+", text) for text in joined.values()):
        line, text = next(iter(joined.items()))
        raise StudyError(
            f"line {line}: {text!r} may be one number or two. Use decimal points for one column, "
            "or give two columns a header"
        )


def _is_number(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(cell))


def _is_name(cell: str) -> bool:
    return not _is_number(cell) and cell.lower() not in MISSING
