"""What a study's plot function returns, and the files that are made from it."""

import json
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from plots import results, style
from plots.text import NOTHING, TIMES

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    TIMES: r"$\times$",
    NOTHING: "--",
}
_MARKDOWN = {character: f"\\{character}" for character in "\\|*_<`["}


@dataclass(frozen=True)
class Report:
    """A figure, a table of text, and phrases with measured numbers for the paper's prose."""

    figure: Figure
    table: pd.DataFrame
    phrases: dict[str, str]


def build(rows: pd.DataFrame) -> Report:
    return import_module(f"plots.studies.{rows['study'].iloc[0]}").report(rows)


def write(parquet: Path, current_digest: str | None) -> None:
    """Write figures/ and tables/ beside the file, marked stale if its digest is another."""
    rows = results.read(parquet)
    report, study, device = build(rows), parquet.stem, rows["device_name"].iloc[0]
    stale = current_digest is not None and bool((rows["source_digest"] != current_digest).any())
    note = f"{rows['data_file'].iloc[0]}; {device}" if "data_file" in rows else device
    note += "; stale: the code or its settings have changed since" if stale else ""

    figures, tables = parquet.parent / "figures", parquet.parent / "tables"
    for directory in (figures, tables):
        directory.mkdir(exist_ok=True)
    style.finish(report.figure, note)
    report.figure.savefig(figures / f"{study}.png")
    report.figure.savefig(figures / f"{study}.pdf", metadata={"CreationDate": None})

    facts = {
        "table": _cells(report.table),
        "phrases": report.phrases,
        "device": device,
        "scale": json.loads(rows["config"].iloc[0])["scale"]["name"],
        "versions": json.loads(rows["versions"].iloc[0]),
        "stale": stale,
    }
    texts = {
        "md": f"{markdown(report.table)}\n{note}\n",
        "tex": f"% {note}\n{latex(report.table)}",
        "json": json.dumps(facts, indent=1),
    }
    for suffix, text in texts.items():
        (tables / f"{study}.{suffix}").write_text(text, encoding="utf-8")


def markdown(table: pd.DataFrame) -> str:
    header, *body = _cells(table, _MARKDOWN)
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *body])


def latex(table: pd.DataFrame) -> str:
    """A tabular that needs the booktabs package."""
    header, *body = (" & ".join(row) + r" \\" for row in _cells(table, _LATEX))
    begin = rf"\begin{{tabular}}{{l{'r' * (table.shape[1] - 1)}}}"
    lines = [begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def _cells(table: pd.DataFrame, escapes: dict[str, str] | None = None) -> list[list[str]]:
    mapping = str.maketrans(escapes or {})
    return [
        [str(cell).translate(mapping) for cell in row] for row in [table.columns, *table.to_numpy()]
    ]
