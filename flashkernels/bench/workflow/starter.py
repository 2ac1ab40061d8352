"""Writes a new project: the files under `example/`, and the bundled project's general ones."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path

from flashkernels.bench.project import Project
from flashkernels.bench.study import StudyError

_EXAMPLE = Path(__file__).with_name("example")
_BORROWED = ("Snakefile", "profiles/default/config.yaml", "conf/scale/*.yaml")
_PACKAGES = ("experiments", "experiments/studies", "plots", "plots/studies")
_PAPERS = {"typst": "paper/main.typ", "latex": "paper/main.tex", "none": None}
_IGNORED = """\
__pycache__/
/.snakemake/
/report.html
# To commit a run, add a line such as !/results/paper/ below this one.
/results/*
/results/*/logs/
/results/*/shards/
"""


def write_project(directory: Path, paper: str = "typst") -> None:
    """It overwrites nothing. A .gitignore that is there already is kept."""
    if directory.exists() and not directory.is_dir():
        raise StudyError(f"{directory} is not a directory")
    ours = Project.bundled().root
    found = [(_EXAMPLE, path) for path in _EXAMPLE.rglob("*.*") if "__pycache__" not in path.parts]
    found += [(ours, path) for pattern in _BORROWED for path in ours.glob(pattern)]
    named = {path.relative_to(home).as_posix(): path.read_bytes() for home, path in found}
    named |= {f"{package}/__init__.py": b"" for package in _PACKAGES}
    if not (directory / ".gitignore").exists():
        named[".gitignore"] = _IGNORED.encode()
    if paper == "latex":
        named["conf/project.yaml"] = named["conf/project.yaml"].replace(b"# preset", b"preset")
    unwanted = set(_PAPERS.values()) - {_PAPERS[paper]}
    contents = {directory / name: named[name] for name in named.keys() - unwanted}
    if taken := [path for path in contents if path.exists()]:
        raise StudyError(
            f"{min(taken)} exists already, so nothing was written: name a new directory"
        )
    try:
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    except OSError as error:
        raise StudyError(f"cannot write {error.filename}: {error.strerror}") from None


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "flashkernels init", description="Write a small project for a kernel of your own."
    )
    parser.add_argument("directory", metavar="DIR", type=Path)
    parser.add_argument(
        "--paper",
        choices=_PAPERS,
        default="typst",
        help="latex writes a two-column paper, which needs latexmk (default: typst)",
    )
    arguments = parser.parse_args(words)
    write_project(directory := arguments.directory, arguments.paper)
    command = shlex.join(["flashkernels", "reproduce", str(directory), "--scale", "smoke"])
    print(f"Wrote a project in {directory}. Its README.md says what is where. Next:\n  {command}")
    return 0
