"""Find the table in a text file as people save it: its title, its header and its rows."""

import csv
import io
import itertools
import re
import statistics

import clevercsv
import pandas as pd
import pyarrow as pa
from bs4 import UnicodeDammit

from experiments.data.table import GROUPED, MISSING, WITH_COMMA, Table
from flashkernels.bench import DataFile, StudyError

_SAMPLE = 200  # rows that the layout is judged by
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]  # in this order, without a byte-order mark
_is_number = re.compile(r"[+\-\N{MINUS SIGN}]?[.,]?\d[\d.,'\s]*([eE][+-]?\d+)?").fullmatch
_is_error = re.compile(r"#([A-Z/0]+[!?]|N/A)").fullmatch  # a spreadsheet's, such as #DIV/0!

Cells = list[str]


def read(file: DataFile) -> Table:
    """Only empty rows and a title are passed over. Any other row is the header, or is data."""
    rows, delimiter, typical = _rows(file)
    lines, sample = list(rows), list(itertools.islice(rows.values(), _SAMPLE))
    width = statistics.mode(map(len, reversed(sample)))
    # R's header leaves out its index, which it quotes, unlike numbers, or which counts the rows.
    firsts = [row[0] for row in sample if len(row) == width]
    counts = any(firsts == [str(start + n) for n in range(len(firsts))] for start in (0, 1))
    is_quoted = typical.startswith('"') and typical.count('"') < 2 * width
    first, names = _start(sample, lines, width, file.header, is_quoted or (counts and width > 2))
    body = {line: rows[line] for line in lines[first + bool(names) :]}

    number = re.compile(GROUPED if file.decimal == "." else f"{GROUPED}|{WITH_COMMA}")
    may_be_split = width > 1 and not file.delimiter and (delimiter == " " or not names)
    if may_be_split and body and all(number.fullmatch(delimiter.join(x)) for x in body.values()):
        raise StudyError(
            f"line {min(body)}: {delimiter.join(body[min(body)])!r} may be one number or two. "
            f"If two, give data.delimiter={'space' if delimiter == ' ' else 'comma'}. If one, "
            "save it without thousands separators, or give data.decimal=comma for a fraction"
        )
    for line, row in body.items():
        # Under a header a short row lacks values, which may be those of a column left out.
        if len(row) > len(names) if names else len(row) != width:
            others = f"the header has {len(names)}" if names else f"most have {width}"
            raise StudyError(
                f"line {line} has {len(row)} fields, but {others}. Give each column a name and a "
                f"value, and quote any that holds {delimiter!r}, or name another data.delimiter"
            )

    width = len(names) or width
    padded = [row + [""] * (width - len(row)) for row in body.values()]
    cells = pd.DataFrame(padded, list(body), range(width), dtype=str)
    used = [p for p in cells if (names and names[p]) or (cells[p] != "").any()]
    notes = [f"passed over line {line}, a title" for line in lines[:first]]
    notes.append(f"line {lines[first]} is the header" if names else "there is no header")
    return Table(cells[used], names, "line", delimiter, file.decimal, notes)


def _rows(file: DataFile) -> tuple[dict[int, Cells], str, str]:
    """By line, each row up to its last cell with content. The delimiter, and one line of data."""
    try:
        raw = pa.input_stream(file.path).read()
    except OSError as error:
        raise StudyError(f"the file cannot be read: {error}") from None
    text = (raw and UnicodeDammit(raw, user_encodings=_ENCODINGS).unicode_markup) or ""
    if "\0" in text:
        raise StudyError("the file is not text in a known encoding: save it as CSV in UTF-8")
    # The rows of data decide, so that neither a title nor padding passes for a delimiter.
    head = [line for line in text.splitlines()[:_SAMPLE] if re.search(r"\d", line)]
    sample = re.sub(" +", " ", "\n".join(map(str.strip, head[len(head) // 2 :][:20])))
    marks = "\t;| " if file.decimal == "," and '"' not in sample else "\t;|, "
    dialect = clevercsv.Detector().detect(sample, list(marks))
    delimiter = file.delimiter or (dialect and dialect.delimiter) or ";"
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
    return rows, delimiter, sample.rpartition("\n")[2]


def _start(
    rows: list[Cells], lines: list[int], width: int, header: bool | None, has_index: bool
) -> tuple[int, Cells]:
    """The first row after any title, and the names that it gives if it is a header."""
    full = [row for row in rows[len(rows) // 2 :] if len(row) >= width]
    numeric = [p for p in range(width) if 2 * sum(not _is_number(x[p]) for x in full) < len(full)]
    for index, row in enumerate(rows if header is not False else ()):
        names, below = row, rows[index + 1 :] or [[""]]
        if _is_comment(row):  # as NumPy writes a header
            names = row[1:] if row[0] == "#" else [row[0][1:].strip(), *row[1:]]
        elif has_index and len(row) == width - 1 and any(map(_is_number, below[0])):
            names = ["", *row]
        if len(names) < width or (_is_comment(row) and _is_comment(below[0])):
            continue
        cells = _past_an_index([names[position] for position in numeric])
        is_counted = (counted := _past_an_index(names)) == list(map(str, range(len(counted))))
        # 0, 1, 2, ... is pandas' header if an index is unnamed, or if it stands above fractions.
        is_pandas = is_counted and (not names[0] or (width > 2 and _are_fractions(below)))
        if (is_plain := is_pandas or all(map(_is_name, cells))) or header:
            is_title = _is_title if is_plain else _is_comment  # or words above numbers may be names
            if stray := [lines[n] for n in range(index) if not is_title(rows[n])]:
                raise StudyError(
                    f"line {stray[0]} may be data or names, but line {lines[index]} is the header. "
                    "Mend it, or start it with # if it is a title"
                )
            return index, names
        if is_counted or _may_be_a_header(cells, below):
            raise StudyError(
                f"line {lines[index]} may name the columns with numbers, or may be data: say which "
                "with data.header=true or data.header=false"
            )
        if all(map(_is_number, cells)):
            break
    titles = (_is_comment(x) or (len(x) == 1 < width and _is_name(x[0])) for x in rows[:-1])
    return [*titles, False].index(False), []


def _past_an_index(names: Cells) -> Cells:
    return list(itertools.dropwhile(lambda x: not x, names[:-1])) + names[-1:]


def _may_be_a_header(cells: Cells, below: list[Cells]) -> bool:
    """Numbers in order, such as years, unlike those below: whole, evenly spaced or far larger."""
    row = _values([cells])
    if len(row) < 2 or not (((steps := row.diff()[1:]) > 0).all() or (steps < 0).all()):
        return False
    are_even = len(row) > 2 and steps.nunique() == 1 < _values(below[:1]).diff().nunique()
    are_large = row.abs().min() > 2 * _values(below).abs().quantile(0.6)
    return bool(are_even or are_large or ((row % 1 == 0).all() and _are_fractions(below)))


def _are_fractions(rows: list[Cells]) -> bool:
    return bool((_values(rows) % 1 != 0).mean() > 0.5)


def _values(rows: list[Cells]) -> pd.Series:
    cells = pd.Series([cell.replace(",", ".") for row in rows for cell in row], dtype=str)
    return pd.to_numeric(cells, errors="coerce").dropna()


def _is_title(row: Cells) -> bool:
    are_words = [_is_name(cell) for cell in row if cell]
    return _is_comment(row) or (are_words[0] and 2 * sum(are_words) >= len(are_words))


def _is_name(cell: str) -> bool:
    return not (_is_number(cell) or cell.lower() in MISSING or _is_error(cell))


def _is_comment(row: Cells) -> bool:
    return row[0].startswith("#") and not _is_error(row[0])
