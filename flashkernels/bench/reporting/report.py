"""What a study's plot function returns, and the files that are made from it."""

import io
import json
import traceback
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from plots import files, results, style
from plots.results import ResultsError


@dataclass(frozen=True)
class Report:
    """A figure, a table of text, and phrases with measured numbers for the paper's prose."""

    figure: Figure
    table: pd.DataFrame
    phrases: dict[str, str]


def build(rows: pd.DataFrame) -> Report:
    """Of the points at which our methods fitted in memory."""
    study = rows["study"].iloc[0]
    if not study.isidentifier() or find_spec(f"plots.studies.{study}") is None:
        raise ResultsError(f"the study {study!r} has no module in plots/studies")
    rows = rows[~rows["config"].isin(_too_large(rows))]
    if rows.empty:
        raise ResultsError(f"no point of {study} has a result, so there is nothing to plot")
    module = import_module(f"plots.studies.{study}")
    report = module.report
    try:
        return report(rows)
    except (AttributeError, LookupError, ValueError) as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = [frame.lineno for frame in frames if frame.filename == module.__file__][-1]
        raise ResultsError(
            f"plots/studies/{study}.py stopped at line {line} with {error!r}. If the file was "
            "edited, it may lack a method or a column that the figure shows"
        ) from error


def write(parquet: Path) -> None:
    """Write figures/ and tables/ beside the file."""
    rows = results.read(parquet)
    report, study, device = build(rows), parquet.stem, rows["device_name"].iloc[0]
    stale, left_out = results.is_stale(rows), len(_too_large(rows))
    note = f"{rows['data_file'].iloc[0]}; {device}" if "data_file" in rows else device
    note += f"; points left out for lack of memory: {left_out}" if left_out else ""
    note += "; stale: the code has changed since" if stale else ""

    style.finish(report.figure, note)
    for suffix, metadata in (("png", None), ("pdf", {"CreationDate": None})):
        image = io.BytesIO()
        report.figure.savefig(image, format=suffix, metadata=metadata)
        files.write(parquet.parent / "figures" / f"{study}.{suffix}", image.getvalue())
    facts = {
        "phrases": report.phrases,
        "device": device,
        "scale": results.scale(rows),
        "versions": json.loads(rows["versions"].iloc[0]),
        "stale": stale,
    }
    files.write_table(parquet.parent, study, report.table, note, facts)


def _too_large(rows: pd.DataFrame) -> set[str]:
    short = rows[(rows["status"] == "out_of_memory") & (rows["method"] == results.OURS)]
    nothing_ran = set(rows["config"]) - set(results.timed(rows)["config"])
    return set(short["config"]) | nothing_ran
