"""Find the table in a text file as people save it: its title, its header and its rows."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Sequence

import clevercsv
import pandas as pd
import pyarrow as pa
from bs4 import UnicodeDammit

from experiments.data.table import MISSING, Table
from flashkernels.bench import DataFile, StudyError

_SAMPLE = 200  # rows that the layout is judged by
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]  # in this order, without a byte-order mark
_NUMERIC = re.compile(r"[+\-\N{MINUS SIGN}]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")
_SPLIT = re.compile(r"-?\d+,\d+")
_SPREADSHEET_ERROR = re.compile(r"#([A-Z/0]+[!?]|N/A)")  # such as #DIV/0!, in a number's place

Cells = list[str]


def read(file: DataFile) -> Table:
    """Only empty rows and a title are passed over. Any other row is the header, or is data."""
    rows, delimiter = _rows(file)
    lines, sample = list(rows), list(itertools.islice(rows.values(), _SAMPLE))
    width = statistics.mode(map(len, reversed(sample)))
    first, has_header = _start(sample, width, file.header, lines)
    names = _names(sample[first], width) if has_header else []
    body = {line: rows[line] for line in lines[first + has_header :]}
    for line, row in body.items():
        # Under a header a short row lacks values, which may be those of a column left out.
        if len(row) > len(names) if names else len(row) != width:
            others = f"the header has {len(names)}" if names else f"most have {width}"
            raise StudyError(f"line {line} has {len(row)} fields, but {others}")

    pairs = (",".join(row) for row in body.values())
    if (
        not file.decimal
        and delimiter == ","
        and body
        and all(map(_SPLIT.fullmatch, pairs))
        and not names
    ):
        raise StudyError(
            f"line {lines[first]}: {','.join(sample[first])!r} may be one number or two. Say which "
            "with data.decimal=comma or data.decimal=point"
        )

    width = len(names) or width
    padded = [row + [""] * (width - len(row)) for row in body.values()]
    cells = pd.DataFrame(padded, list(body), range(width), dtype=str)
    used = [p for p in cells if (names and names[p]) or (cells[p] != "").any()]
    notes = [f"passed over line {line}, a title" for line in lines[:first]]
    notes.append(f"line {lines[first]} is the header" if names else "there is no header")
    return Table(cells[used], names, "line", delimiter, file.decimal, notes)


def _rows(file: DataFile) -> tuple[dict[int, Cells], str]:
    """By line: each row that has content, up to its last cell that has. And the delimiter."""
    try:
        raw = pa.input_stream(file.path).read()
    except OSError as error:
        raise StudyError(f"the file cannot be read: {error}") from None
    text = UnicodeDammit(raw, user_encodings=_ENCODINGS).unicode_markup or ""
    if "\0" in text:
        raise StudyError("the file is not text in a known encoding: save it as CSV in UTF-8")
    # The rows of data decide, so that neither a title nor padding passes for a delimiter.
    head = [line for line in text.splitlines()[:_SAMPLE] if re.search(r"\d", line)]
    sample = re.sub(" +", " ", "\n".join(map(str.strip, head[len(head) // 2 :][:20])))
    marks = "\t;| " if file.decimal == "," and '"' not in sample else "\t;|, "
    dialect = clevercsv.Detector().detect(sample, list(marks))
    delimiter = (dialect and dialect.delimiter) or ";"
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    rows, line = {}, 1
    try:
        for row in reader:
            if cells := list(itertools.dropwhile(lambda x: not x, map(str.strip, reversed(row)))):
                rows[line] = cells[::-1]
            line = reader.line_num + 1
    except csv.Error as error:
        raise StudyError(f"line {line} is not valid CSV, so check its quotes: {error}") from None
    if not rows:
        raise StudyError("the file is empty")
    return rows, delimiter


def _start(
    rows: Sequence[Cells], width: int, header: bool | None, lines: list[int]
) -> tuple[int, bool]:
    """The first row after any title, and whether it is a header."""
    full = [row for row in rows[len(rows) // 2 :] if len(row) >= width]
    numeric = [p for p in range(width) if 2 * sum(_is_number(row[p]) for row in full) > len(full)]
    for index, row in enumerate(rows if header is not False else ()):
        names, below = _names(row, width), rows[index + 1 :]
        is_comment = _is_comment(row) and bool(below) and _is_comment(below[0])
        is_short = len(row) < width and not (below and _is_full_of_numbers(below[0], numeric))
        if len(names) < width or is_comment or is_short:
            continue
        cells = [names[position] for position in numeric]
        named = list(itertools.dropwhile(lambda x: not x, cells[:-1])) + cells[-1:]  # past an index
        if header or all(map(_is_name, named)) or _numbers_the_columns(named, below):
            return index, True
        if _may_be_a_header(named, below):
            raise StudyError(
                f"line {lines[index]} may name the columns with numbers, or may be data: say which "
                "with data.header=true or data.header=false"
            )
        if all(map(_is_number, cells)):
            break
    titles = itertools.takewhile(
        lambda x: (width > 1 and len(x) == 1 and _is_name(x[0])) or _is_comment(x), rows[:-1]
    )
    return len(list(titles)), False


def _is_full_of_numbers(row: Cells, numeric: list[int]) -> bool:
    return all(position < len(row) and _is_number(row[position]) for position in numeric)


def _names(header: Cells, width: int) -> Cells:
    """Without the # that NumPy writes before them, and with the index that R leaves unnamed."""
    first, *rest = header
    bare = first.removeprefix("#").strip() if _is_comment(header) else first
    names = rest if first == "#" else [bare, *rest]
    return ["", *names] if len(names) == width - 1 > 1 and first != "#" else names


def _numbers_the_columns(cells: Cells, below: Sequence[Cells]) -> bool:
    """Whether this is the header 0, 1, 2, ... of pandas, and cannot be one more row of integers."""
    counts = len(cells) > 1 and cells == [str(n) for n in range(len(cells))]
    return counts and any(re.search(r"\d[.,]\d", cell) for row in below for cell in row)


def _may_be_a_header(cells: Cells, below: Sequence[Cells]) -> bool:
    """Numbers in order, such as wavelengths, that are whole above fractions, or far larger."""
    row, rest = _values(cells), _values([cell for other in below for cell in other])
    steps = row.diff().dropna()
    if steps.empty or rest.empty or not ((steps > 0).all() or (steps < 0).all()):
        return False
    are_whole = (row % 1 == 0).all() and (rest % 1 != 0).mean() > 0.5
    return bool(are_whole or row.abs().min() > 2 * rest.abs().quantile(0.6))


def _values(cells: Cells) -> pd.Series:
    return pd.to_numeric(
        pd.Series(cells, dtype=str).str.replace(",", "."), errors="coerce"
    ).dropna()


def _is_number(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(cell))


def _is_name(cell: str) -> bool:
    return not (_is_number(cell) or cell.lower() in MISSING or _SPREADSHEET_ERROR.fullmatch(cell))


def _is_comment(row: Cells) -> bool:
    return row[0].startswith("#") and not _SPREADSHEET_ERROR.fullmatch(row[0])
