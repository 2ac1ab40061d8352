"""tables/numbers.tex, which gives a LaTeX paper a run's phrases and its claims' figures."""

import json
from pathlib import Path

from flashkernels.bench import files, tables
from flashkernels.bench.project import Project
from flashkernels.bench.reporting import report


def write(run: Path, is_complete: bool = False) -> None:
    """From the run's tables. The overviews are drawn first, if the run has all that they need."""
    project = Project.of_run(run)
    if project.overviews and is_complete:
        report.write_overviews(run)
    lines = [
        rf"\expandafter\def\csname result/{path.stem}/{name}\endcsname{{{tables._escaped(phrase, tables._LATEX)}}}"
        for path in sorted(run.glob("tables/*.json"))
        for name, phrase in json.loads(path.read_bytes()).get("phrases", {}).items()
    ]
    files.write(run / "tables" / "numbers.tex", "\n".join([*lines, ""]))
