"""Fitting a table of text into a width, by wrapping its cells and by cutting it into blocks.

Lengths are in TeX's points. Text is measured in Computer Modern, which is at least as wide as the
other fonts that papers commonly use.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.ft2font import FT2Font

LINE = 9.5  # from one line of text to the next
# The sizes of type to try, each with its em. Computer Modern's small sizes are drawn wider.
_EMS = {8: 8.6, 7: 8.1}
_GAPS = (4, 10)  # the least and the most between two columns
_WIDEST_WORD = 0.33  # as a share of the table's width; a wider word is broken
_PROSE = 75  # the least width of a column of sentences
_STEPS = 16  # widths to try for each column
# An interval stays whole, as do a short `n = 64`, and a number with its unit.
_WORD = re.compile(r"\w{1,3} = \S{1,11}(?!\S)|\([\d.,]+ to [\d.,]+\)\S*|\S*\d (?:ms|s|MB)\b\S*|\S+")

Column = Sequence[str]  # its header, then its cells


class Block(NamedTuple):
    """Some of a table's columns, which fit side by side."""

    rows: list[list[list[str]]]  # each cell's lines, with the header's first
    alignments: str  # "l" or "r" for each column
    size: int  # of the type
    gap: float  # between columns
    width: float


def fit(rows: Sequence[Sequence[str]], width: float) -> list[Block]:
    """One block if that can be done, and else several that repeat the columns that name a row.

    A table of sentences would be hard to read in several, so its rows become lists instead.
    """
    columns: list[Column] = list(zip(*rows, strict=True))
    for size in _EMS:
        if _least_width(columns, size, width) <= width:
            return [_block(columns, size, width)]
    size = max(_EMS)
    if any(_is_prose(column, size) for column in columns):
        return [_as_lists(rows, size, width)]
    count = _key_count(rows)
    keys, rest = columns[:count], columns[count:]
    if not keys or any(_least_width([*keys, x], size, width) > width for x in rest):
        keys, rest = [["row", *map(str, range(1, len(rows)))]], columns
    for number in range(2, len(rest) + 1):
        groups = [[*keys, *(rest[i] for i in x)] for x in np.array_split(range(len(rest)), number)]
        if all(_least_width(group, size, width) <= width for group in groups):
            break
    return [_block(group, size, width) for group in groups]


def without_constants(rows: Sequence[Sequence[str]]) -> tuple[list[list[str]], list[str]]:
    """Less each column that says the same in every row; and a note that says it once."""
    header, *body = rows
    first = _key_count(rows) if len(body) > 1 else 0
    same = [i for i in range(first, len(header)) if first and len({x[i] for x in body}) == 1]
    said = "; ".join(f"{header[i]}: {body[0][i]}" for i in same)
    kept = [[cell for i, cell in enumerate(row) if i not in same] for row in rows]
    return kept, [f"In every row, {said}"] if same else []


def _key_count(rows: Sequence[Sequence[str]]) -> int:
    """How many of the first columns tell the rows apart, or 0 if it takes them all."""
    counts = range(1, len(rows[0]))
    return next((n for n in counts if len({tuple(row[:n]) for row in rows}) == len(rows)), 0)


def wrap(text: str, size: int, width: float) -> list[str]:
    """At its spaces, and within a word that is wider than a whole line."""
    lines, used, space = [""], 0.0, _width(" ", size)
    for word in _WORD.findall(text):
        for place, piece in enumerate(_pieces(word, size, width)):
            own = _width(piece, size)
            if lines[-1] and (place or used + space + own > width + 1e-6):
                lines.append("")
            used = used + space + own if lines[-1] else own
            lines[-1] += " " * bool(lines[-1]) + piece
    return lines


def _pieces(word: str, size: int, width: float) -> Iterator[str]:
    """Each ends after a mark of punctuation, if it has one in its second half."""
    while len(word) > 1 and _width(word, size) > width:
        ends = np.cumsum([_width(character, size) for character in word])
        most = max(1, int((ends <= width).sum()))
        end = next((i for i in range(most, most // 2, -1) if not word[i - 1].isalnum()), most)
        yield word[:end]
        word = word[end:]
    yield word


def _least_width(columns: Sequence[Column], size: int, width: float) -> float:
    return sum(_narrowest(x, size, width) for x in columns) + _GAPS[0] * (len(columns) - 1)


def _narrowest(column: Column, size: int, width: float) -> float:
    words = [_width(word, size) for cell in column for word in _WORD.findall(cell)]
    return min(max([*words, _PROSE * _is_prose(column, size)]), _WIDEST_WORD * width)


def _is_prose(column: Column, size: int) -> bool:
    return sum(_width(cell, size) for cell in column[1:]) > 3 * _PROSE * (len(column) - 1)


def _widest(texts: Sequence[str], size: int) -> float:
    return max((_width(text, size) for text in texts), default=0)


def _block(columns: Sequence[Column], size: int, width: float) -> Block:
    spaces = len(columns) - 1
    widths = _column_widths(columns, size, width)
    cells = [[wrap(x, size, own) for x in xs] for xs, own in zip(columns, widths, strict=True)]
    used = sum(_widest([line for cell in own for line in cell], size) for own in cells)
    gap = min(_GAPS[1], (width - used) / max(spaces, 1))
    alignments = "".join("r" if _holds_numbers(x, size) else "l" for x in columns)
    rows = [list(row) for row in zip(*cells, strict=True)]
    return Block(rows, alignments, size, gap, used + gap * spaces)


def _as_lists(rows: Sequence[Sequence[str]], size: int, width: float) -> Block:
    """With no header: each of a row's cells stands beside its column's name, under the last."""
    header, *body = rows
    left = min(_widest(header, size), _WIDEST_WORD * width)
    listed: list[list[list[str]]] = [[[""], [""]]]
    for row in body:
        pairs = [
            pair
            for name, cell in zip(header, row, strict=True)
            for pair in itertools.zip_longest(
                wrap(name, size, left), wrap(cell, size, width - left - _GAPS[1]), fillvalue=""
            )
        ]
        listed.append([list(lines) for lines in zip(*pairs, strict=True)])
    return Block(listed, "ll", size, _GAPS[1], width)


def _column_widths(columns: Sequence[Column], size: int, width: float) -> list[float]:
    """From the narrowest, widen again and again the column that saves most lines for its room."""
    widths = [_narrowest(column, size, width) for column in columns]
    lines = []  # for each column, its number of lines at each width that it may take
    for column, least in zip(columns, widths, strict=True):
        options = np.linspace(least, min(_widest(column, size), width), _STEPS).tolist()
        if _holds_numbers(column, size):  # which are easier to read if all wrap alike
            options = [least, _widest(column[1:], size), options[-1]]
        lines.append({x: sum(len(wrap(cell, size, x)) for cell in column) for x in options})
    while True:
        spare = width - sum(widths) - _GAPS[0] * (len(columns) - 1)
        saving, index, wider = max(
            ((own[now] - count) / (other - now) if 0 < other - now <= spare else 0, i, other)
            for i, (own, now) in enumerate(zip(lines, widths, strict=True))
            for other, count in own.items()
        )
        if saving <= 0:
            return widths
        widths[index] = wider


def _holds_numbers(column: Column, size: int) -> bool:
    numbers = sum(bool(re.match(r"[-+<>]?\d", cell)) for cell in column[1:])
    words = sum(cell[:1].isalpha() for cell in column[1:])
    return numbers >= words and _widest(column[1:], size) < 2 * _PROSE


def _width(text: str, size: int) -> float:
    return _ems(text) * _EMS[size]


@cache
def _ems(text: str) -> float:
    if len(text) != 1:
        return sum(map(_ems, text))
    if text in '\N{DAGGER}\N{DOUBLE DAGGER}\N{SECTION SIGN}\N{EN DASH}_\\{}"':
        return 0.53
    if not text.isascii() or text in "<>":
        return 1.03 if text.isupper() or text == "\N{EM DASH}" else 0.8
    return _font().load_char(ord(text)).linearHoriAdvance / 2**16 / 100


@cache
def _font() -> FT2Font:
    font = FT2Font(str(Path(mpl.get_data_path(), "fonts/ttf/cmr10.ttf")))
    font.set_size(100, 72)
    return font
