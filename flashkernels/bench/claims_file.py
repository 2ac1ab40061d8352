"""A project's conf/claims.yaml: its claims, and the times that they rest on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from omegaconf import MISSING, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from flashkernels.bench.project import Project, read_yaml
from flashkernels.bench.study import StudyError


@dataclass
class Claim:
    """docs/claims.md describes these keys."""

    text: str = MISSING
    study: str | None = None
    device: str | None = None
    at: dict[str, Any] = field(default_factory=dict)
    of: Any = None
    over: Any = None
    over_at: dict[str, Any] = field(default_factory=dict)
    column: str = "time_ms"
    at_least: float | None = None
    at_most: float | None = None
    tolerance: float | None = None
    note: str = ""
    stand_in: bool = False
    headline: str | None = None

    @property
    def accepted(self) -> tuple[float, float]:
        slack = self.tolerance or 0
        return (
            -math.inf if self.at_least is None else self.at_least * (1 - slack),
            math.inf if self.at_most is None else self.at_most * (1 + slack),
        )


@dataclass
class Source:
    """Its `device` and `tolerance` serve the claims that give none."""

    name: str = MISSING
    hardware: str | None = None
    ours: bool = False
    device: str = "any"
    tolerance: float = 0
    claims: list[Claim] = MISSING


@dataclass
class _File:
    sources: list[Source] = MISSING


def path_of(project: Project) -> Path:
    return project.conf / "claims.yaml"


def load(project: Project) -> list[Source]:
    """None if the project makes no claims."""
    if not (path := path_of(project)).exists():
        return []
    try:
        loaded: Any = OmegaConf.to_object(OmegaConf.merge(_File, read_yaml(path)))
    except OmegaConfBaseException as error:
        raise StudyError(f"{path}: {str(error).splitlines()[0]}") from None
    for source in loaded.sources:
        for claim in source.claims:
            claim.device = claim.device or source.device
            claim.tolerance = source.tolerance if claim.tolerance is None else claim.tolerance
            if fault := _fault(claim, project.names("study")):
                raise StudyError(f"{path}: {claim.text!r} {fault}")
    return loaded.sources


def _fault(claim: Claim, studies: list[str]) -> str | None:
    if claim.device not in ("cuda", "cpu", "any"):
        return "must have the device cuda, cpu or any"
    if claim.study is None:
        return None if claim.note else "needs a study, or a note on why there is none"
    if claim.study not in studies:
        return f"must have one of the studies {', '.join(studies)}"
    if claim.at_least is None and claim.at_most is None:
        return "needs at_least or at_most"
    if claim.column == "time_ms" and claim.over is None:
        return "needs `over`: ratios are compared across hardware, never times"
    return None


def listed(value: Any) -> list[Any]:
    """A key of a claim takes one value, or a list of them."""
    return value if isinstance(value, list) else [value]


@dataclass
class ClaimedTimes:
    """The times of one study, on one type of device, that the project's own claims rest on."""

    project: Project
    study: str
    device: str

    def include(self, point: Mapping[str, Any], method: str, is_leader: bool) -> bool:
        def matches(where: dict[str, Any]) -> bool:
            return all(point.get(axis) in listed(values) for axis, values in where.items())

        return any(
            ((method in listed(claim.of) if claim.of else is_leader) and matches(claim.at))
            or (method in listed(claim.over) and matches(claim.at | claim.over_at))
            for claim in self._claims
        )

    @cached_property
    def _claims(self) -> list[Claim]:
        try:
            sources = load(self.project)
        except StudyError:  # no reason to lose a measurement: judging the claims will report it
            return []
        own = (claim for source in sources if source.ours for claim in source.claims)
        kinds = [(self.study, device, "time_ms") for device in (self.device, "any")]
        return [claim for claim in own if (claim.study, claim.device, claim.column) in kinds]
