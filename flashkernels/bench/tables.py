"""A table of text as Markdown, as LaTeX and on the terminal. Every cell stays plain text.

In each format, a key under the table explains the marks in its cells.
"""

import json
import shutil
import textwrap
from pathlib import Path
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text
from tabulate import DataRow, TableFormat, tabulate

from flashkernels.bench import files, latex, text
from flashkernels.bench.project import Project

_WIDEST = 100  # in characters, of a sentence's lines on the terminal
_MARKDOWN = str.maketrans({character: f"\\{character}" for character in "\\|*_<`[&$~"})
# No cell is padded, so that a change to one number changes one line of a committed file.
_ROW = DataRow("| ", " | ", " |")
_UNPADDED = TableFormat(
    None, lambda widths, _: "| --- " * len(widths) + "|", None, None, _ROW, _ROW, 0, None
)


def write(run: Path, name: str, table: pd.DataFrame, note: str, facts: dict[str, Any]) -> None:
    """As Markdown, as LaTeX in the project's width, and with `facts` as JSON for the paper."""
    widths = Project.of_run(run).layout.table_widths
    files.write(run / "tables" / f"{name}.md", markdown(table, note))
    files.write(
        run / "tables" / f"{name}.tex", latex.table(cells(table), _below(table, note), widths)
    )
    content = {"table": cells(table), "key": key(table)} | facts
    files.write(run / "tables" / f"{name}.json", json.dumps(content, indent=1))


def markdown(table: pd.DataFrame, note: str = "") -> str:
    header, *body = ([cell.translate(_MARKDOWN) for cell in row] for row in cells(table))
    rows = tabulate(body, header, _UNPADDED, stralign=None, disable_numparse=True)
    return "\n\n".join([rows, *(x.translate(_MARKDOWN) for x in _below(table, note))]) + "\n"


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


def say(words: str, indent: int = 0) -> None:
    """Print them wrapped, and without control characters."""
    width = max(min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST) - indent, 20)
    plain = text.on_one_line(words)
    lines = textwrap.wrap(plain, width, break_on_hyphens=False, break_long_words=False)
    print(*(" " * indent + line for line in lines), sep="\n")


def key(table: pd.DataFrame, note: str = "") -> list[str]:
    return text.key([*table.columns, *table.to_numpy().flat], note)


def _below(table: pd.DataFrame, note: str = "") -> list[str]:
    return list(filter(None, ["; ".join(key(table, note)), text.on_one_line(note)]))


def cells(table: pd.DataFrame) -> list[list[str]]:
    """The header, then the rows."""
    return [[text.on_one_line(str(x)) for x in row] for row in [table.columns, *table.to_numpy()]]
