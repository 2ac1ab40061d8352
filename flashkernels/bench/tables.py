"""A table of text as Markdown, as LaTeX and on the terminal. Every cell stays plain text.

In each format, a key under the table explains the marks in its cells.
"""

import json
import textwrap
from pathlib import Path
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from flashkernels.bench import files, text
from flashkernels.bench.text import DOUBTED, LONE, NOISY, NOTHING, TIMES, WRONG

_LATEX = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[*"}  # or `\\` would take them for options
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        TIMES: r"$\times$",
        NOTHING: "--",
        NOISY: r"\dag{}",
        LONE: r"\ddag{}",
        WRONG: r"\S{}",
        DOUBTED: r"\P{}",
    }
)
_MARKDOWN = {character: f"\\{character}" for character in "\\|*_<`[&$~"}
_NOTE_WIDTH = 72  # in characters: a longer line under a LaTeX table would widen a narrow one


def write(run: Path, name: str, table: pd.DataFrame, note: str, facts: dict[str, Any]) -> None:
    """As Markdown, as LaTeX, and with `facts` as JSON for the paper."""
    files.write(run / "tables" / f"{name}.md", markdown(table, note))
    files.write(run / "tables" / f"{name}.tex", latex(table, note))
    content = {"table": cells(table), "key": key(table)} | facts
    files.write(run / "tables" / f"{name}.json", json.dumps(content, indent=1))


def markdown(table: pd.DataFrame, note: str = "") -> str:
    header, *body = cells(table, _MARKDOWN)
    rows = "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *body])
    return rows + "".join(f"\n{_escaped(x, _MARKDOWN)}\n" for x in _below(table, note))


def latex(table: pd.DataFrame, note: str = "") -> str:
    """A tabular that needs the booktabs package. The key and the note are its last rows."""
    header, *body = (" & ".join(row) + r" \\" for row in cells(table, _LATEX))
    begin = rf"\begin{{tabular}}{{l{'r' * (table.shape[1] - 1)}}}"
    below = [
        rf"\multicolumn{{{table.shape[1]}}}{{l}}{{\footnotesize {_escaped(line, _LATEX)}}} \\"
        for paragraph in _below(table, note)
        for line in textwrap.wrap(paragraph, _NOTE_WIDTH, break_on_hyphens=False)
    ]
    lines = [begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", *below]
    return "\n".join([*lines, r"\end{tabular}", ""])


def show(table: pd.DataFrame, title: str) -> None:
    header, *body = cells(table)
    shown = Table(
        *(Column(Text(name), overflow="fold") for name in header),
        title=Text(title, "bold"),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
    )
    for row in body:
        shown.add_row(*map(Text, row))
    console = Console()
    if not console.is_terminal:
        console.width = 160
    console.print(shown, *map(Text, _below(table)))


def key(table: pd.DataFrame, note: str = "") -> list[str]:
    return text.key([*table.columns, *table.to_numpy().flat], note)


def _below(table: pd.DataFrame, note: str = "") -> list[str]:
    return list(filter(None, ["; ".join(key(table, note)), note]))


def cells(table: pd.DataFrame, escapes: dict[str, str] | None = None) -> list[list[str]]:
    """The header, then the rows."""
    rows = [table.columns, *table.to_numpy()]
    return [[_escaped(cell, escapes or {}) for cell in row] for row in rows]


def _escaped(cell: object, escapes: dict[str, str]) -> str:
    """On one line, and without control characters."""
    return "".join(escapes.get(c, c) if c.isprintable() else " " for c in str(cell))
