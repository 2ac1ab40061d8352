"""The paper, typeset from one run's figures and tables, and from the overviews that it draws."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import typst

from flashkernels.bench import files, results, text
from flashkernels.bench.project import LIBRARY, Project
from flashkernels.bench.reporting import latexmk, numbers, report
from flashkernels.bench.study import StudyError

_HELPERS = LIBRARY / "bench" / "workflow" / "results.typ"


def build(run: Path) -> None:
    gather(run)
    typeset(run)


def gather(run: Path) -> None:
    """What draws on all of the run's studies: the overviews, and tables/numbers.tex."""
    numbers.write(run, is_complete=True)


def typeset(run: Path) -> None:
    project = Project.of_run(run)
    if (source := project.paper) is None:
        raise StudyError(f"cannot typeset {run}: {project.root} has no paper/main.typ or .tex")
    pdf = latexmk.build(source, run) if source.suffix == ".tex" else _typst(project, source, run)
    files.write(run / "paper.pdf", pdf)


def _typst(project: Project, source: Path, run: Path) -> bytes:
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
    return pdf


def _phrases(run: Path, names: list[str]) -> list[str]:
    """All that the prose may quote. A missing file is left for Typst to name."""
    paths = [run / "tables" / f"{name}.json" for name in names]
    facts = [json.loads(path.read_bytes()) for path in paths if path.exists()]
    return [phrase for own in facts for phrase in own["phrases"].values()]


def main(words: Sequence[str]) -> int:
    """One step from a run's parquet files to its paper, as a job of the workflow."""
    steps: dict[str, Callable[[Path], None]] = {
        "report": report.write,
        "numbers": numbers.write,
        "gather": gather,
        "typeset": typeset,
    }
    step, path = words
    steps[step](Path(path))
    return 0
