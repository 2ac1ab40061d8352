"""Text and tables as LaTeX, which needs no package but booktabs."""

import itertools
import re
from collections.abc import Iterator, Sequence

import pandas as pd
from pylatexenc import latexencode

from flashkernels.bench import fitting, text
from flashkernels.bench.fitting import Block, without_constants

_TALLEST = 500  # of a table's part, in points, which leaves room for a caption on most pages
_RULES = 22  # the height that a block's rules and the space above it take
_ROW_SPACE = 5  # that of booktabs' \addlinespace
_NOTE_SIZE, _NOTE_WIDTH = 7, 220  # the latter is the least, under a narrow table
# In LaTeX's default font encoding, these accents and letters are errors.
_NEEDS_T1 = re.compile(r"\\(k|dh|DH|dj|DJ|ng|NG|th|TH|guil\w+|quote\w+base)\b")
_KNOWN = latexencode.get_builtin_uni2latex_dict()
# As mathematics, since a small TeX Live has only bitmaps of the text symbols, which microtype
# refuses to stretch.
_AS_MATHEMATICS = {
    text.TIMES: r"\times",
    text.NOISY: r"\dagger",
    text.LONE: r"\ddagger",
    text.WRONG: r"\mathsection",
    text.DOUBTED: r"\mathparagraph",
    "$": r"\mathdollar",
    "\N{MICRO SIGN}": r"\mu",
    "\N{DEGREE SIGN}": r"{}^\circ",
    "\N{SUPERSCRIPT ONE}": "{}^1",
    "\N{SUPERSCRIPT TWO}": "{}^2",
    "\N{SUPERSCRIPT THREE}": "{}^3",
    "\N{MIDDLE DOT}": r"\cdot",
    "\N{BULLET}": r"\bullet",
    "\N{DIVISION SIGN}": r"\div",
    "\N{NOT SIGN}": r"\neg",
    "\N{LEFTWARDS ARROW}": r"\leftarrow",
    "\N{RIGHTWARDS ARROW}": r"\rightarrow",
    "\N{UPWARDS ARROW}": r"\uparrow",
    "\N{DOWNWARDS ARROW}": r"\downarrow",
}
_OWN = {character: rf"\ensuremath{{{x}}}" for character, x in _AS_MATHEMATICS.items()} | {
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "[": "{[}",  # or a `\\` before these two would take them for its options
    "*": "{*}",
}
_SPELLINGS = (
    dict(_KNOWN)
    | {
        x: rf"{{\fontencoding{{T1}}\selectfont{y}}}"
        for x, y in _KNOWN.items()
        if _NEEDS_T1.match(y)
    }
    | {ord(character): spelling for character, spelling in _OWN.items()}
)
_ENCODER = latexencode.UnicodeToLatexEncoder(
    conversion_rules=[latexencode.UnicodeToLatexConversionRule(latexencode.RULE_DICT, _SPELLINGS)],
    unknown_char_warning=False,  # it stays as it is, for the engines that have it
)
_LIGATURE = re.compile(r"(?<=-)(?=-)|(?<=')(?=')|(?<=[`!?])(?=`)|(?<=,)(?=,)")

# `\resulttable`, of numbers.tex, defines these two macros anew, to give each part its own float.
_FRAME = r"""\begingroup
\providecommand{\resultpart}[1]{#1}%
\providecommand{\resultparts}[1]{\setbox0\vbox{#1}%
  \ifdim\ht0>\textheight\PackageError{flashkernels}{This table is taller than the page.
    Use \string\resulttable\space from numbers.tex, which continues it}{}\fi
  \leavevmode\box0}%
\resultparts{%
PARTS}%
\endgroup
"""


def escaped(words: str) -> str:
    """Whatever the text holds, it prints as it stands, on one line."""
    return _LIGATURE.sub("{}", _ENCODER.unicode_to_latex(text.on_one_line(words)))


def table(rows: Sequence[Sequence[str]], notes: Sequence[str], widths: Sequence[float]) -> str:
    """The header and the rows, as a box within the first width that suits them, or the last.

    It consists of parts that each fit on a page, and each have the notes under them.
    """
    width, blocks, said = _best_fit(rows, widths)
    notes = [*said, *notes]
    room = min(width, max([_NOTE_WIDTH, *(block.width for block in blocks)]))
    lines = [line for note in notes for line in fitting.wrap(note, _NOTE_SIZE, room)]
    below = _box(_NOTE_SIZE, 0, _stacked(lines, "l")) if lines else ""
    tallest = max(_TALLEST - fitting.LINE * len(lines), _TALLEST / 2)
    parts, used = [""], 0.0
    for piece in (piece for block in blocks for piece in _cut(block, tallest)):
        if parts[-1] and used + _height(piece.rows) > tallest:
            parts, used = [*parts, ""], 0
        parts[-1] += _box(piece.size, piece.gap, _tabular(piece))
        used += _height(piece.rows)
    return _FRAME.replace("PARTS", "".join(f"\\resultpart{{%\n{x}{below}}}%\n" for x in parts))


def _best_fit(
    rows: Sequence[Sequence[str]], widths: Sequence[float]
) -> tuple[float, list[Block], list[str]]:
    """A width, the blocks, and notes on any columns that were taken out of them."""
    tried = []
    for width, (kept, said) in itertools.product(widths, [(rows, []), without_constants(rows)]):
        blocks = fitting.fit(kept, width) if rows[0] else []
        tried.append((width, blocks, said))
        if len(blocks) < 2 and not any(map(_is_cramped, blocks)):
            return tried[-1]
    return min(tried[-2:], key=lambda fit: len(fit[1]))


def _height(rows: list[list[list[str]]]) -> float:
    lines = sum(max(map(len, row)) for row in rows)
    return _RULES + fitting.LINE * lines + _ROW_SPACE * len(rows) * _has_tall_rows(rows)


def _is_cramped(block: Block) -> bool:
    """It has cells of three lines, or it outgrows the page because its cells wrap."""
    wraps = any(len(cell) > 1 for row in block.rows[1:] for cell in row)
    return _has_tall_rows(block.rows) or (wraps and _height(block.rows) > _TALLEST)


def _has_tall_rows(rows: list[list[list[str]]]) -> bool:
    """Such rows need space between them."""
    return any(len(cell) > 2 for row in rows[1:] for cell in row)


def _cut(block: Block, tallest: float) -> Iterator[Block]:
    """Between rows, into pieces that each have the header."""
    header, *body = block.rows
    rows = [header]
    for row in body:
        if len(rows) > 1 and _height([*rows, row]) > tallest:
            yield block._replace(rows=rows)
            rows = [header]
        rows.append(row)
    yield block._replace(rows=rows)


def _box(size: int, gap: float, content: str) -> str:
    font = rf"\normalfont\fontsize{{{size}}}{{{fitting.LINE}}}\selectfont"
    return f"\\kern3pt\\hbox{{{font}\\tabcolsep={int(gap * 50) / 100}pt\n{content}}}%\n"


def _tabular(block: Block) -> str:
    header, *body = (
        [_cell(lines, side) for lines, side in zip(row, block.alignments, strict=True)]
        for row in block.rows
    )
    for cells in body[1:] if _has_tall_rows(block.rows) else ():
        cells[0] = rf"\addlinespace{{}}{cells[0]}"
    styled = pd.DataFrame(body, columns=header).style.hide()
    styled = styled if any(header) else styled.hide(axis="columns")
    written = styled.to_latex(column_format=f"@{{}}{block.alignments}@{{}}", hrules=True)
    return written.replace("\\toprule\n\\midrule", "\\toprule").strip()


def _cell(lines: list[str], side: str) -> str:
    return escaped(lines[0]) if len(lines) == 1 else _stacked(lines, side)


def _stacked(lines: list[str], side: str) -> str:
    joined = r"\\".join(map(escaped, lines))
    return rf"\begin{{tabular}}[t]{{@{{}}{side}@{{}}}}{joined}\end{{tabular}}"
