"""The paper, typeset from one run's figures and tables, and from the overviews that it draws."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import typst

from flashkernels.bench import files, results, text
from flashkernels.bench.project import LIBRARY, Project
from flashkernels.bench.reporting import commands, report
from flashkernels.bench.study import StudyError

_HELPERS = LIBRARY / "bench" / "workflow" / "results.typ"


def build(run: Path) -> None:
    project = Project.of_run(run)
    source = project.root / "paper" / "main.typ"
    if not source.exists():
        raise StudyError(f"cannot typeset {run}: there is no {source}")
    report.write_overviews(run)
    captions = {x: project.described(x).get("caption") or x for x in project.names("study")}
    studies = [path.stem for path in results.files(run)]
    inputs = {
        "bench": _HELPERS.as_posix(),
        "run": run.resolve().as_posix(),
        "studies": ",".join(studies),
        "captions": json.dumps(captions),
        "key": "; ".join(text.key(_phrases(run, [*studies, *project.overviews]))),
    }
    try:
        # The run and the source may lie anywhere, so Typst's root is the file system's.
        pdf = typst.compile(
            str(source), root=source.anchor, sys_inputs=inputs, ignore_system_fonts=True
        )
    except typst.TypstError as error:
        raise StudyError(f"cannot typeset {run}: {error}") from None
    assert isinstance(pdf, bytes)
    files.write(run / "paper.pdf", pdf)


def _phrases(run: Path, names: list[str]) -> list[str]:
    """All that the prose may quote. A missing file is left for Typst to name."""
    paths = [run / "tables" / f"{name}.json" for name in names]
    facts = [json.loads(path.read_bytes()) for path in paths if path.exists()]
    return [phrase for own in facts for phrase in own["phrases"].values()]


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "flashkernels paper", description="Typeset paper.pdf from a run's tables."
    )
    parser.add_argument("run", type=commands.run_path, help=commands.RUN)
    build(parser.parse_args(words).run)
    return 0
