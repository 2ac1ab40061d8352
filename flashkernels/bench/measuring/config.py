"""The schema of conf/, and the job that a composed configuration describes."""

import glob
import hashlib
import itertools
import re
import unicodedata
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.config_store import ConfigStore
from omegaconf import MISSING, DictConfig, OmegaConf

from flashkernels.bench.measuring.needs import Need
from flashkernels.bench.project import Project, plain_yaml_errors
from flashkernels.bench.study import EXTRAS, DataFile, StudyError

PRIMARY = "flashkernels"  # the configuration that gathers a project's scale and study
_TIMERS = ("wall", "device")
_DECIMAL_MARKS = {".": ".", ",": ",", "point": ".", "comma": ","}
_DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "space": " "}


@dataclass
class Scale:
    name: str = MISSING
    device: str = MISSING  # cuda, cpu or auto
    seconds_per_method: float = MISSING  # the time spent on one method's samples at one point
    seconds_per_call: float = MISSING  # a peer that would take longer is skipped
    seconds_to_compile: float = 300  # allowed on top of that for a first call


@dataclass
class Study:
    name: str = MISSING
    family: str = ""  # a target that stands for several studies
    caption: str = ""  # of its figure, in plain text
    expect: str = ""  # what that figure should show
    sweep: dict[str, dict[str, list[Any]]] = MISSING  # scale -> axis -> values
    paired: list[str] = field(default_factory=list)  # axes whose values go together by position
    takes_file: bool = False  # whether `data.path` may stand in for its own data
    # scale -> axis -> the largest number, or the one name, at which to compile ahead.
    rehearsal: dict[str, dict[str, Any]] = field(default_factory=dict)
    timer: str = "wall"  # or device, for the time in which the GPU is at work
    show: list[str] = field(default_factory=list)  # rates, roofline: what its reports add
    extra_seeds: int = 0  # further seeds at which each point's results are checked, untimed
    # A change to one of these measures the study again, as one to what it is seen to use does.
    files: list[str] = field(default_factory=list)  # files, folders or patterns, from the project
    variables: list[str] = field(default_factory=list)  # of the environment; * stands for any text


@dataclass
class Data:
    """The user's file. A column is given by its name, or its position from 0."""

    path: str | None = None
    label: str | None = None  # the column, or the array of an npz file, that marks outliers
    outlier: str | None = None  # the label of an outlier, by default the rarer of two
    ignore: Any = None  # a column to leave out, or a list of them
    header: bool | None = None  # whether the first row names the columns, by default as it seems
    decimal: str | None = None  # the decimal mark, by default the one that the numbers show
    delimiter: str | None = None  # what parts the fields of a text file, by default as it seems


@dataclass(frozen=True)
class Job:
    """One study's sweep, to be measured into one run."""

    project: Project
    study: str
    run: str
    scale: Scale
    axes: dict[str, list[Any]]
    seeds: list[int]
    paired: list[str]
    rehearsal: dict[str, Any] | None
    file: DataFile | None
    add: list[str]  # each FILE.py:FUNCTION
    only: list[str]  # the study's methods to keep, or none to keep all
    timer: str
    extra_seeds: int
    files: list[Path]  # those that the study declares, as are the variables
    variables: list[str]
    force: bool = False  # whether to measure the points that the run has, too
    needs: tuple[Need, ...] = ()  # in place of `only`: the points and methods to keep, or none

    @property
    def directory(self) -> Path:
        return Path("results", self.run)

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides a row, besides the code and the row's own point and seed."""
        given: dict[str, Any] = {"data": self.file and self.file.settings}
        given |= {"add": self.add, "extra_seeds": self.extra_seeds}
        given["only"] = self.only or [asdict(need) for need in self.needs]
        given["timer"] = self.timer != "wall" and self.timer
        options = {key: value for key, value in given.items() if value}
        return {"study": self.study, "scale": asdict(self.scale)} | options

    def points(self) -> list[dict[str, Any]]:
        """Every combination of values, the last axis varying fastest. Paired axes act as one."""
        crossed = [axis for axis in self.axes if axis not in self.paired]
        count = max((len(self.axes[axis]) for axis in self.paired), default=1)
        points = []
        for values in itertools.product(*(self.axes[axis] for axis in crossed), range(count)):
            chosen = dict(zip(crossed, values, strict=False))
            chosen |= {
                axis: self.axes[axis][values[-1] % len(self.axes[axis])] for axis in self.paired
            }
            points.append({axis: chosen[axis] for axis in self.axes})
        points = [point for point in points if not self.needs or self.needs_at(point)]
        return [point for index, point in enumerate(points) if point not in points[:index]]

    def needs_at(self, point: dict[str, Any]) -> list[Need]:
        return [need for need in self.needs if need.covers(point)]


def default_scale() -> str:
    import torch

    return "paper" if torch.cuda.is_available() else "cpu"


def default_run(path: str | None) -> str:
    """A file's results get a run of their own, or they would replace the study's other results."""
    return "adhoc" if path is None else "adhoc-" + re.sub(r"[^\w.-]+", "_", Path(path).name)


def compose(project: Project, *overrides: str) -> Job:
    """The job that `flashkernels study` would run with these arguments."""
    with plain_yaml_errors(), hydra.initialize_config_dir(str(project.conf), version_base="1.3"):
        return job(project, hydra.compose(PRIMARY, list(overrides)))


def whole(project: Project, study: str, scale: str, run: str) -> Job:
    """The job that measures a study's own sweep."""
    return compose(project, f"study={study}", f"scale={scale}", f"run='{run}'")


def job(project: Project, composed: DictConfig) -> Job:
    values = cast(
        dict[str, Any], OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    )
    study, scale = Study(**values.pop("study")), Scale(**values.pop("scale"))
    if study.timer not in _TIMERS:
        raise StudyError(f"study.timer must be {' or '.join(_TIMERS)}, not {study.timer!r}")
    if unknown := [extra for extra in study.show if extra not in EXTRAS]:
        raise StudyError(f"study.show may hold {' and '.join(EXTRAS)}, not {unknown[0]!r}")
    if study.extra_seeds < 0:
        raise StudyError(f"study.extra_seeds must be 0 or more, not {study.extra_seeds}")
    if bad := [name for name in study.variables if not re.fullmatch(r"[\w*]+", str(name))]:
        name = re.split(r"[=:]", str(bad[0]))[0]  # a value may be a secret
        raise StudyError(f"study.variables takes bare names, such as TILE, and {name!r}... is none")
    run, seeds = checked_run(values.pop("run")), _listed("seed", values.pop("seed"))
    file = _data_file(project, study, Data(**values.pop("data")))
    add, only = (list(dict.fromkeys(_texts(values.pop(key)))) for key in ("add", "only"))
    if scale.name not in study.sweep:
        raise StudyError(f"{study.name} has the scales {', '.join(study.sweep)}, not {scale.name}")
    axes = study.sweep[scale.name]
    if values.keys() != axes.keys():
        raise StudyError(f"{study.name} has the axes {list(axes)}, but is given {list(values)}")
    if not all(isinstance(seed, int) for seed in seeds):
        raise StudyError(f"seed must be a whole number or a list of them, not {seeds}")
    lists = {axis: _listed(axis, values[axis]) for axis in axes}
    lengths = {axis: len(lists[axis]) for axis in study.paired if len(lists[axis]) > 1}
    if len(set(lengths.values())) > 1:
        raise StudyError(
            f"{study.name} pairs its axes by position, so give each one value or the same number "
            f"of values, not {lengths}"
        )
    return Job(
        project=project,
        study=study.name,
        run=run,
        scale=scale,
        axes=lists,
        seeds=seeds,
        paired=study.paired,
        rehearsal=study.rehearsal.get(scale.name),
        file=file,
        add=add,
        only=only,
        timer=study.timer,
        extra_seeds=study.extra_seeds,
        files=sorted({path for entry in study.files for path in _declared(project, str(entry))}),
        variables=study.variables,
    )


def _declared(project: Project, entry: str) -> list[Path]:
    """The files that an entry of `study.files` names. In a folder, hidden ones are left out."""
    pattern = str(Path(entry).expanduser())
    if (path := project.root / pattern).exists():
        pattern = glob.escape(str(path)) + ("/**" if path.is_dir() else "")
    # Path.glob would take no absolute pattern.
    names = glob.glob(pattern, root_dir=project.root, recursive=True)  # noqa: PTH207
    paths = [(project.root / name).resolve() for name in names if "__pycache__" not in name]
    results = project.root / "results"
    if not (files := [x for x in paths if x.is_file() and not x.is_relative_to(results)]):
        raise StudyError(f"study.files has {entry!r}, which names no file from {project.root}")
    return files


def _data_file(project: Project, study: Study, data: Data) -> DataFile | None:
    if data == Data():
        return None
    if not study.takes_file:
        takers = [x for x in project.names("study") if project.described(x).get("takes_file")]
        others = f". These studies do: {', '.join(takers)}" if takers else ""
        raise StudyError(f"{study.name} takes no data file{others}")
    if not data.path:
        raise StudyError("data.path must name a file")
    if data.outlier is not None and data.label is None:
        raise StudyError("data.outlier needs data.label")
    if data.decimal is not None and data.decimal not in _DECIMAL_MARKS:
        raise StudyError(f"data.decimal must be point or comma, not {data.decimal!r}")
    if data.delimiter is not None and data.delimiter not in _DELIMITERS:
        names = ", ".join(_DELIMITERS)
        raise StudyError(f"data.delimiter must be one of {names}, not {data.delimiter!r}")
    path = Path(data.path).expanduser()
    try:
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise StudyError(f"cannot read {data.path}: {error.strerror}") from None
    ignore, decimal = tuple(_texts(data.ignore)), _DECIMAL_MARKS.get(data.decimal or "")
    outlier = data.outlier and unicodedata.normalize("NFC", data.outlier)  # as a table's text is
    delimiter = _DELIMITERS.get(data.delimiter or "")
    return DataFile(path, sha256, data.label, outlier, ignore, data.header, decimal, delimiter)


def checked_run(name: object) -> str:
    if not re.fullmatch(r"\w[\w.-]*", str(name)):
        raise StudyError(f"run must be a name of letters, digits, '.', '_' and '-', not {name!r}")
    return str(name)


def _texts(value: Any) -> list[str]:
    """None, one or a list."""
    return [] if value is None else list(map(str, value if isinstance(value, list) else [value]))


def _listed(name: str, value: Any) -> list[Any]:
    if value == []:
        raise StudyError(f"{name} has no values")
    return value if isinstance(value, list) else [value]


OmegaConf.register_new_resolver("default_scale", default_scale, replace=True)
OmegaConf.register_new_resolver("default_run", default_run, replace=True)
ConfigStore.instance().store(
    PRIMARY,
    {
        "defaults": [
            "_self_",
            {"scale": "${default_scale:}"},
            {"study": MISSING},
            {"override hydra/job_logging": "disabled"},
        ],
        "scale": Scale,
        "study": Study,
        "data": Data,
        "run": "${default_run:${data.path}}",  # results go to results/<run>/
        "seed": 0,
        "add": None,
        "only": None,
        "hydra": {
            "output_subdir": None,
            "run": {"dir": "."},
            "sweep": {"dir": "results/${run}/logs", "subdir": "."},
        },
    },
)
