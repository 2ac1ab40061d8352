"""tables/numbers.tex, which gives a LaTeX paper a run's phrases and its claims' figures."""

import json
import re
from pathlib import Path
from typing import Any

from flashkernels.bench import files, latex, results, text
from flashkernels.bench.project import Project
from flashkernels.bench.reporting import claims, report

_MACROS = Path(__file__).with_suffix(".tex")
_STALE = r"\stalemark{}"
_SMOKE = (
    "This run only shows that the workflow works. Its problems are too small to support a claim."
)


def write(run: Path, is_complete: bool = False) -> None:
    """From the run's present data: the claims, the losses and each study that has been drawn.

    Tables of other data are made again first. So are the overviews, if the run `is_complete`, has
    every study, or had them before.
    """
    project, studies = Project.of_run(run), {path.stem for path in results.files(run)}
    for parquet in filter(report.is_outdated, results.files(run)):
        report.write(parquet)
    judged = claims.write(run)
    had_overviews = any((run / "tables" / f"{x}.json").exists() for x in project.overviews)
    if project.overviews and (is_complete or had_overviews or studies >= {*project.names("study")}):
        report.write_overviews(run)
    current = {*studies, *project.overviews, "claims", "losses"}
    facts = {
        path.stem: json.loads(path.read_bytes())
        for path in sorted(run.glob("tables/*.json"))
        if path.stem.removesuffix(".standard") in current
    }
    quoted = [x.judgement.figure for x in judged]
    marks = {name: _STALE for name, own in facts.items() if own.get("stale")}
    definitions = {
        f"claim/{x.claim.name}": latex.escaped(x.judgement.figure) + _STALE * x.is_stale
        for x in judged
    }
    for name, own in facts.items():
        general = {key: own[key] for key in ("device", "summary") if key in own}
        definitions |= {f"phrase/{name}/{x}": latex.escaped(y) for x, y in general.items()}
        for key, phrase in own.get("phrases", {}).items():
            definitions[f"phrase/{name}/{key}"] = latex.escaped(str(phrase)) + marks.get(name, "")
            quoted.append(phrase)
    definitions["caveats"] = _caveats({x: facts[x] for x in facts if x in studies}, quoted)
    lines = "".join(f"\\result@set{{{_as_typed(x)}}}{{{y}}}\n" for x, y in definitions.items())
    macros = _MACROS.read_text(encoding="utf-8")
    files.write(run / "tables" / "numbers.tex", f"{macros}{lines}\\resultrestore\n")


def _as_typed(name: str) -> str:
    """A name is never typeset, so only what would upset TeX's reading of it needs a backslash."""
    return re.sub(r"[%#{}\\]", r"\\\g<0>", text.on_one_line(name))


def _caveats(studies: dict[str, Any], quoted: list[str]) -> str:
    warnings = [_SMOKE] if any(facts["scale"] == "smoke" for facts in studies.values()) else []
    if stale := [name for name, facts in studies.items() if facts["stale"]]:
        warnings.append(f"The code has changed since these were measured: {text.series(stale)}.")
    sentences = [rf"\textbf{{{latex.escaped(warning)}}}" for warning in warnings]
    if key := text.key(quoted):
        sentences.append(latex.escaped(f"Marks on measured numbers: {'; '.join(key)}."))
    return " ".join(sentences)
