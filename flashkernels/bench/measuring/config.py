"""The schema of conf/, and the job that a composed configuration describes."""

import hashlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.config_store import ConfigStore
from omegaconf import MISSING, DictConfig, OmegaConf
from yaml import YAMLError

from experiments.harness.study import StudyError

ROOT = Path(__file__).resolve().parents[2]
CONF = ROOT / "conf"
# The runs that are part of the repository, and their scales. Nothing writes their results.
COMMITTED_RUNS = {"reference": "paper", "reference-cpu": "cpu"}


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
    family: str = MISSING
    caption: str = ""  # of its figure, in plain text
    expect: str = ""  # what that figure should show
    sweep: dict[str, dict[str, list[Any]]] = MISSING  # scale -> axis -> values
    paired: list[str] = field(default_factory=list)  # axes whose values go together by position
    takes_file: bool = False  # whether `data.path` may stand in for its own data


@dataclass
class Data:
    """The user's file. A column is given by its name, or its position from 0."""

    path: str | None = None
    label: str | None = None  # the column, or the array of an npz file, that marks outliers
    outlier: str | None = None  # the label of an outlier, by default the rarer of two
    ignore: Any = None  # a column to leave out, or a list of them


@dataclass(frozen=True)
class DataFile:
    """`Data`, once its file is found."""

    path: Path
    sha256: str
    label: str | None = None
    outlier: str | None = None
    ignore: tuple[str, ...] = ()

    @property
    def settings(self) -> dict[str, Any]:
        """Without the directory, so that they are the same wherever the file lies."""
        options = {key: value for key, value in asdict(self).items() if key != "path"}
        return {"name": self.path.name} | options


@dataclass(frozen=True)
class Job:
    """One study's sweep, to be measured into one run."""

    study: str
    family: str
    run: str
    scale: Scale
    axes: dict[str, list[Any]]
    seeds: list[int]
    paired: list[str]
    file: DataFile | None = None

    @property
    def directory(self) -> Path:
        return Path("results", self.run)

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides a row, besides the code and the row's own point and seed."""
        data = {"data": self.file.settings} if self.file else {}
        return {"study": self.study, "scale": asdict(self.scale)} | data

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
        return [point for index, point in enumerate(points) if point not in points[:index]]


def default_scale() -> str:
    import torch

    return "paper" if torch.cuda.is_available() else "cpu"


def default_run(path: str | None) -> str:
    """A file's results get a run of their own, or they would replace the study's other results."""
    return "adhoc" if path is None else "adhoc-" + re.sub(r"[^\w.-]+", "_", Path(path).name)


def names(group: str) -> list[str]:
    """The studies, or the scales, that conf/ holds."""
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


def described(study: str) -> DictConfig:
    """The `study` section of its file."""
    return OmegaConf.select(read(CONF / "study" / f"{study}.yaml"), "study")


def read(path: Path) -> Any:
    with _plain_yaml_errors():
        return OmegaConf.load(path)


@contextmanager
def _plain_yaml_errors() -> Iterator[None]:
    try:
        yield
    except YAMLError as error:
        path = getattr(error, "problem_mark", error).name  # a bad character has no mark
        raise StudyError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def check_keys(overrides: Sequence[str]) -> None:
    """Hydra would refuse an unknown key too, but without naming the known ones."""
    if bare := [word for word in overrides if "=" not in word and not word.startswith("~")]:
        raise StudyError(f"write each argument as key=value, such as study=NAME, not {bare[0]!r}")
    given = dict(override.partition("=")[::2] for override in overrides)
    studies = given.get("study", "").split(",")
    if "study" not in given:
        raise StudyError(f"give study= one of {', '.join(names('study'))}")
    sections = {"scale": Scale, "data": Data}
    common = [f"{name}.{key.name}" for name, kind in sections.items() for key in fields(kind)]
    for study in set(studies) & set(names("study")):  # Hydra lists the studies for an unknown one
        axes = next(iter(described(study).sweep.values()))
        keys = [*axes, "seed", "run", "study", "scale", *common]
        for key in given:
            if key not in keys and not key.startswith(("+", "~", "hydra", "study.")):
                raise StudyError(f"{study} has no key {key!r}. Its keys are {', '.join(keys)}")


def run_and_scale(options: Mapping[str, Any]) -> tuple[str, str]:
    """From Snakemake's `--config`."""
    if unknown := sorted(options.keys() - {"run", "scale"}):
        raise StudyError(f"--config takes run and scale, not {', '.join(unknown)}")
    scale = COMMITTED_RUNS.get(options.get("run", "")) or options.get("scale") or default_scale()
    if scale not in names("scale"):
        raise StudyError(f"scale must be one of {', '.join(names('scale'))}, not {scale!r}")
    return _checked_run(options.get("run", scale)), scale


def compose(*overrides: str) -> Job:
    """The job that `python -m experiments` would run with these arguments."""
    with _plain_yaml_errors(), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        return job(hydra.compose("config", list(overrides)))


def job(composed: DictConfig) -> Job:
    values = cast(
        dict[str, Any], OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    )
    study, scale = Study(**values.pop("study")), Scale(**values.pop("scale"))
    run, seeds = _checked_run(values.pop("run")), _listed("seed", values.pop("seed"))
    file = _data_file(study, Data(**values.pop("data")))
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
    return Job(study.name, study.family, run, scale, lists, seeds, study.paired, file)


def _data_file(study: Study, data: Data) -> DataFile | None:
    if data == Data():
        return None
    if not study.takes_file:
        takers = ", ".join(name for name in names("study") if described(name).get("takes_file"))
        raise StudyError(f"{study.name} takes no data file. These studies do: {takers}")
    if not data.path:
        raise StudyError("data.path must name a file")
    if data.outlier is not None and data.label is None:
        raise StudyError("data.outlier needs data.label")
    path = Path(data.path).expanduser()
    try:
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise StudyError(f"cannot read {data.path}: {error.strerror}") from None
    ignore = [] if data.ignore in (None, []) else _listed("data.ignore", data.ignore)
    return DataFile(path, sha256, data.label, data.outlier, tuple(map(str, ignore)))


def _checked_run(name: object) -> str:
    if not re.fullmatch(r"\w[\w.-]*", str(name)):
        raise StudyError(f"run must be a name of letters, digits, '.', '_' and '-', not {name!r}")
    return str(name)


def _listed(name: str, value: Any) -> list[Any]:
    if value == []:
        raise StudyError(f"{name} has no values")
    return value if isinstance(value, list) else [value]


OmegaConf.register_new_resolver("default_scale", default_scale, replace=True)
OmegaConf.register_new_resolver("default_run", default_run, replace=True)
ConfigStore.instance().store(
    "schema", {"scale": Scale, "study": Study, "data": Data, "run": MISSING, "seed": 0}
)
