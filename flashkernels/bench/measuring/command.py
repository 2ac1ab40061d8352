"""The command that runs one study, whose arguments are Hydra's overrides."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig

from flashkernels.bench.measuring import config, supervisor
from flashkernels.bench.project import Project
from flashkernels.bench.study import StudyError

_USAGE = """usage: flashkernels study [-m] study=NAME [scale=SCALE] [run=NAME] [AXIS=VALUE ...]
                          [add=[FILE.py:FUNCTION,...]] [only=[METHOD,...]]

Measures a study into results/<run>/, by default results/adhoc/. Give several values as n=[1,2], or
with -m as n=1,2. `add` races your own functions, and `only` picks among the study's methods.
`study=NAME --cfg job` shows its axes and every other key.

The studies are"""
_MULTIRUN = {"-m", "--multirun"}
# Their values are text, though Hydra would read 2026_12_29 or 007 as a number.
_MARK_KEYS = ("data.decimal", "data.delimiter")  # whose comma is a value, and starts no sweep
_TEXT_KEYS = ("run", "data.path", "data.label", "data.outlier", "data.ignore", *_MARK_KEYS)


def main(words: Sequence[str], project: Project | None = None) -> None:
    """The project is by default the working directory's if it has the study, and else ours."""
    given = dict(word.partition("=")[::2] for word in words if "=" in word)
    found = project or Project.find(Path(), study=given.get("study", "").partition(",")[0])
    flags = {word for word in words if word.startswith("-")}
    if flags & {"-h", "--help"}:
        print(_USAGE, ", ".join(found.names("study")))
        return
    with _plain_errors():
        if flags <= _MULTIRUN:  # Hydra's other flags take words of their own
            _check_keys(found, [word for word in words if word not in flags])
        overrides = [_quoted(word, is_multirun=bool(flags & _MULTIRUN)) for word in words]

    @hydra.main(config_path=str(found.conf), config_name=config.PRIMARY, version_base="1.3")
    def run(composed: DictConfig) -> None:
        with _plain_errors():
            supervisor.run(config.job(found, composed))

    before, sys.argv = sys.argv, ["flashkernels study", *overrides]
    try:
        run()
    finally:
        sys.argv = before


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except StudyError as error:
        sys.exit(f"error: {error}")


def _check_keys(project: Project, overrides: Sequence[str]) -> None:
    """Hydra would refuse an unknown key too, but without naming the known ones."""
    if bare := [word for word in overrides if "=" not in word and not word.startswith("~")]:
        raise StudyError(f"write each argument as key=value, such as study=NAME, not {bare[0]!r}")
    given, known = dict(word.partition("=")[::2] for word in overrides), project.names("study")
    if "study" not in given:
        raise StudyError(f"give study= one of {', '.join(known)}")
    sections = {"scale": config.Scale, "data": config.Data}
    common = [f"{name}.{key.name}" for name, kind in sections.items() for key in fields(kind)]
    for study in set(given["study"].split(",")) & set(known):  # for others, Hydra lists them
        axes = next(iter(project.described(study).sweep.values()))
        keys = [*axes, "seed", "run", "study", "scale", "add", "only", *common]
        for key in given:
            if key not in keys and not key.startswith(("+", "~", "hydra", "study.")):
                raise StudyError(f"{study} has no key {key!r}. Its keys are {', '.join(keys)}")


def _quoted(word: str, is_multirun: bool) -> str:
    """An override, with its value quoted where Hydra would misread or refuse it."""
    key, _, value = word.partition("=")
    if word.startswith("-") or value in ("", "null"):
        return word
    is_plain = not value.startswith(("[", "'", '"'))
    if is_plain and (key in _TEXT_KEYS or not _parses(word)):
        is_sweep = (is_multirun or key == "data.ignore") and key not in _MARK_KEYS
        parts = (x.replace("${", r"\${") for x in (value.split(",") if is_sweep else [value]))
        word = f"{key}={','.join(QuotedString(x, Quote.single).with_quotes() for x in parts)}"
    if not _parses(word):
        raise StudyError(
            f"cannot read {word}. Quote each item that has more than letters, digits and ._-/: "
            f'in it, and the whole for the shell: \'{key}=["a=b","c, d"]\''
        )
    return word


def _parses(override: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([override])
    except HydraException:
        return False
    return True
