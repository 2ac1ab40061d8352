"""A project: a directory of studies, with their claims and their paper.

The studies that come with flashkernels are one, and `flashkernels init` makes another.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from flashkernels.bench import layout
from flashkernels.bench.layout import Layout
from flashkernels.bench.study import StudyError

LIBRARY = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Project:
    root: Path  # resolved

    @staticmethod
    def bundled() -> "Project":
        """Inside the package in a wheel, and around it in a checkout."""
        return Project(
            LIBRARY / "_workflow" if (LIBRARY / "_workflow").is_dir() else LIBRARY.parent
        )

    @staticmethod
    def find(*directories: Path, study: str | None = None) -> "Project":
        """The first of these directories, or else the bundled project, with the study or any."""
        candidates = [*(Project(path.resolve()) for path in directories), Project.bundled()]
        projects = [project for project in candidates if project.names("study")]
        return next((x for x in projects if study in x.names("study")), projects[0])

    @staticmethod
    def of_run(run: Path, study: str | None = None) -> "Project":
        """That of a directory under some results/."""
        return Project.find(run.resolve().parent.parent, Path(), study=study)

    @property
    def conf(self) -> Path:
        return self.root / "conf"

    @property
    def settings_file(self) -> Path:
        return self.conf / "project.yaml"

    @property
    def committed_runs(self) -> dict[str, str]:
        """The runs that are part of its repository, and their scales. Nothing writes to them."""
        return dict(self._settings.get("committed", {}))

    @property
    def shared_imports(self) -> list[str]:
        """Slow modules that many studies need, to be imported once for all of them."""
        return list(self._settings.get("shared_imports", []))

    @property
    def layout(self) -> Layout:
        return self._settings.get("layout", Layout())

    @property
    def overviews(self) -> list[str]:
        """The names of the figures that draw on several studies."""
        return sorted(path.stem for path in self.root.glob("plots/overviews/[!_]*.py"))

    @property
    def paper(self) -> Path | None:
        """The paper's main file, if it has one."""
        sources = (self.root / "paper" / name for name in ("main.typ", "main.tex"))
        return next((path for path in sources if path.exists()), None)

    def names(self, group: str) -> list[str]:
        """The studies, or the scales, that conf/ holds."""
        return sorted(path.stem for path in (self.conf / group).glob("*.yaml"))

    def described(self, study: str) -> DictConfig:
        """The `study` section of its file."""
        path = self.conf / "study" / f"{study}.yaml"
        section = OmegaConf.select(read_yaml(path), "study")
        if not isinstance(section, DictConfig) or section.get("name") != study:
            raise StudyError(f"{path} must have a section `study`, with the name {study}")
        return section

    def load(self, name: str) -> ModuleType:
        """Import one of its modules. Every project has packages of the same two names."""
        package = name.partition(".")[0]
        if package in sys.modules and str(self.root / package) not in getattr(
            sys.modules[package], "__path__", []
        ):
            for other in [x for x in sys.modules if x.partition(".")[0] == package]:
                del sys.modules[other]
        sys.path.insert(0, str(self.root))
        try:
            invalidate_caches()
            return import_module(name)
        finally:
            sys.path.remove(str(self.root))

    @property
    def _settings(self) -> dict[str, Any]:
        if not self.settings_file.exists():
            return {}
        settings = read_yaml(self.settings_file)
        try:
            return _checked(OmegaConf.to_container(settings, resolve=True))
        except (StudyError, OmegaConfBaseException) as error:
            raise StudyError(f"{self.settings_file}: {error}") from None


def _checked(settings: Any) -> dict[str, Any]:
    layout.require_keys("the file", settings, ("layout", "committed", "shared_imports"))
    settings = {key: value for key, value in settings.items() if value is not None}
    if not isinstance(settings.get("committed", {}), dict):
        raise StudyError("committed must give each run's scale, as in {reference: paper}")
    if not isinstance(settings.get("shared_imports", []), list):
        raise StudyError("shared_imports must be a list of modules, as in [scipy.ndimage]")
    return settings | {"layout": layout.parse(settings.get("layout", {}))}


def read_yaml(path: Path) -> Any:
    with plain_yaml_errors():
        try:
            return OmegaConf.load(path)
        except OSError as error:
            raise StudyError(f"cannot read {path}: {error.strerror or error}") from None


@contextmanager
def plain_yaml_errors() -> Iterator[None]:
    try:
        yield
    except YAMLError as error:
        path = getattr(error, "problem_mark", error).name  # a bad character has no mark
        raise StudyError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
