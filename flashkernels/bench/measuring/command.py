"""The commands that run or profile one study, whose arguments are Hydra's overrides."""

import os
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from flashkernels.bench import records
from flashkernels.bench.measuring import config, supervisor, variables
from flashkernels.bench.project import Project
from flashkernels.bench.study import OWN, PEER, StudyError

_USAGE = """usage: flashkernels study [-m] [--force] study=NAME [scale=SCALE] [run=NAME]
                          [AXIS=VALUE ...] [add=[FILE.py:FUNCTION,...]] [only=[METHOD,...]]

Measures a study into results/<run>/, by default results/adhoc/. Give several values as n=[1,2], or
with -m as n=1,2. `add` races your own functions, and `only` picks among the study's methods.
--force measures the points again even if nothing has changed, and keeps the rows that it replaces.
`study=NAME --help` lists its axes, and `study=NAME --cfg job` every other key."""
_PROFILE_USAGE = """usage: flashkernels profile study=NAME [scale=SCALE] [AXIS=VALUE ...]
                            [only=[METHOD,...]] [add=[FILE.py:FUNCTION,...]] [data.path=FILE]

Prints the GPU kernels of one call, or on a CPU its functions, and writes a trace for Perfetto into
results/<run>/profiles/. Give each axis one value. It takes the methods that `only` and `add` name,
or else the study's own. No result changes."""
_MULTIRUN = {"-m", "--multirun"}
# Their values are text, though Hydra would read 2026_12_29 or 007 as a number.
_MARK_KEYS = ("data.decimal", "data.delimiter")  # whose comma is a value, and starts no sweep
_TEXT_KEYS = ("run", "data.path", "data.label", "data.outlier", "data.ignore", *_MARK_KEYS)


def main(words: Sequence[str], project: Project | None = None) -> None:
    """The project is by default the working directory's if it has the study, and else ours."""
    found, is_forced = project or _project_of(words), "--force" in words
    words = [word for word in words if word != "--force"]
    flags = {word for word in words if word.startswith("-")}
    if flags & {"-h", "--help"}:
        _print_help(_USAGE, found, words)
        return
    with _plain_errors():
        if flags <= _MULTIRUN:  # Hydra's other flags take words of their own
            _check_keys(found, [word for word in words if word not in flags])
        overrides = [_quoted(word, is_multirun=bool(flags & _MULTIRUN)) for word in words]
    for_speed = {x: os.environ[x] for x in variables.matching(variables.FOR_SPEED, os.environ)}

    @hydra.main(config_path=str(found.conf), config_name=config.PRIMARY, version_base="1.3")
    def run(composed: DictConfig) -> None:
        # joblib's launcher shares the threads out among its jobs, but timings take turns.
        for name in variables.matching(variables.FOR_SPEED, os.environ) - for_speed.keys():
            del os.environ[name]
        os.environ.update(for_speed)
        with _plain_errors():
            supervisor.run(replace(config.job(found, composed), force=is_forced))

    before, sys.argv = sys.argv, ["flashkernels study", *overrides]
    try:
        run()
    finally:
        sys.argv = before


def profile(words: Sequence[str]) -> None:
    """`flashkernels profile`, which names its row as `flashkernels study` would."""
    found = _project_of(words)
    if {"-h", "--help"} & set(words):
        _print_help(_PROFILE_USAGE, found, words)
        return
    with _plain_errors():
        _check_keys(found, words)
        try:
            job = config.compose(found, *(_quoted(word, is_multirun=False) for word in words))
        except (HydraException, OmegaConfBaseException) as error:
            raise StudyError(str(error).partition("Config search path")[0].strip()) from None
        supervisor.profile(job)


def _studies_in(words: Sequence[str]) -> list[str]:
    given = dict(word.partition("=")[::2] for word in words if "=" in word)
    return given["study"].split(",") if given.get("study") else []


def _project_of(words: Sequence[str]) -> Project:
    return Project.find(Path(), study=next(iter(_studies_in(words)), None))


def _print_help(usage: str, project: Project, words: Sequence[str]) -> None:
    studies, known = _studies_in(words), project.names("study")
    if unknown := [study for study in studies if study not in known]:
        raise StudyError(f"there is no study {unknown[0]!r}. The studies are {', '.join(known)}")
    sections = [_description(project, study) for study in studies]
    print(usage, *(sections or [_wrapped(f"The studies are {', '.join(known)}")]), sep="\n\n")


def _description(project: Project, study: str) -> str:
    """Only a case knows its methods, and one can take minutes to set up. So results name them."""
    described = project.described(study)
    lines = [_wrapped(f"{study}: {described.get('caption') or 'it has no caption'}")]
    for scale, axes in described.get("sweep", {}).items():
        lines += ["", f"scale={scale}"]
        for axis, values in axes.items():
            lines.append(_wrapped(f"  {axis}: {', '.join(map(str, values))}"))
    if paired := described.get("paired"):
        lines += ["", _wrapped(f"The values of {', '.join(paired)} go together by position.")]
    folders = dict.fromkeys([project.root, Path.cwd()])
    paths = sorted(x for folder in folders for x in folder.glob(f"results/*/{study}.parquet"))
    rows = (row for path in paths for row in records.read_quietly(path))
    methods = dict.fromkeys(x["method"] for x in rows if x.get("role") in (OWN, PEER))
    if methods:
        lines += ["", "Its methods, as earlier runs name them:", *(f"  {x}" for x in methods)]
    return "\n".join(lines)


def _wrapped(line: str) -> str:
    return textwrap.fill(line, 100, subsequent_indent="    ", break_on_hyphens=False)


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
