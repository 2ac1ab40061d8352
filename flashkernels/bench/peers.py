"""A project's conf/peers.yaml: which methods need a package, and how to install it.

A method imports its peer only when it is called. This tells of a missing one without calling any.
"""

import shlex
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from importlib.util import find_spec
from typing import Any

from omegaconf import MISSING, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from flashkernels.bench.project import Project, read_yaml
from flashkernels.bench.study import StudyError


@dataclass
class Peer:
    methods: list[str] = MISSING  # their names, in which * stands for any text
    pip: list[str] = MISSING  # the arguments of each `pip install` that it takes

    def serves(self, methods: Iterable[str]) -> bool:
        return any(fnmatchcase(name, pattern) for name in methods for pattern in self.methods)

    @property
    def commands(self) -> list[str]:
        install = [sys.executable, "-m", "pip", "install"]
        return [shlex.join([*install, *arguments.split()]) for arguments in self.pip]


@dataclass
class _File:
    modules: dict[str, Peer] = field(default_factory=dict)


def load(project: Project) -> dict[str, Peer]:
    """By module. A project need not list any."""
    if not (path := project.conf / "peers.yaml").exists():
        return {}
    try:
        loaded: Any = OmegaConf.to_object(OmegaConf.merge(_File, {"modules": read_yaml(path)}))
    except (OmegaConfBaseException, TypeError) as error:
        raise StudyError(f"{path}: {str(error).splitlines()[0]}") from None
    return loaded.modules


def missing(project: Project) -> dict[str, Peer]:
    return {x: peer for x, peer in load(project).items() if not find_spec(x.partition(".")[0])}
