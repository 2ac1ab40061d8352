"""The paper, typeset from one run's figures and tables."""

import re
from pathlib import Path

import typst

from plots import files, results
from plots.results import ResultsError

SOURCE = Path(__file__).resolve().parents[1] / "paper" / "main.typ"


def build(run: Path) -> None:
    studies = [path.stem for path in results.files(run)]
    inputs = {"run": run.resolve().as_posix(), "studies": ",".join(studies)}
    try:
        # The run and the source may lie anywhere, so Typst's root is the file system's.
        pdf = typst.compile(
            str(SOURCE), root=SOURCE.anchor, sys_inputs=inputs, ignore_system_fonts=True
        )
    except typst.TypstError as error:
        raise ResultsError(f"cannot typeset {run}: {error}") from None
    assert isinstance(pdf, bytes)
    files.write(run / "paper.pdf", pdf)


def studies_by_figure() -> list[str]:
    parts = re.findall(r'#include "(.+)"', SOURCE.read_text(encoding="utf-8"))
    source = "".join(SOURCE.with_name(part).read_text(encoding="utf-8") for part in parts)
    return re.findall(r'#section\(\s*"(\w+)"', source)
