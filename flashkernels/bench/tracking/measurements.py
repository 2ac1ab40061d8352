"""Measures a study at a commit, and keeps the outcome so that nothing is done twice.

Each commit's directory, results/<run>/<commit>/, is a run like any other. The commit's own
`flashkernels study` writes it through a link, and so resumes it point by point.
"""

import json
import os
import platform
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from filelock import FileLock, Timeout

from flashkernels.bench import files, results
from flashkernels.bench.measuring import processes, supervisor, variables
from flashkernels.bench.project import Project
from flashkernels.bench.provenance import Provenance, short_hash
from flashkernels.bench.study import Row, StudyError
from flashkernels.bench.tracking import imports
from flashkernels.bench.tracking.repository import (
    Commit,
    Failure,
    Repository,
    Worktree,
    environment,
)

_LINK = Path("results", "tracked")  # in a worktree's project: leads to the directory of the results
_MOST_WORKTREES = 2  # so that a pair of commits can take turns without being built again


class Outcome(NamedTuple):
    """Of one study at one commit: its rows, or else why there are none."""

    commit: Commit
    rows: pd.DataFrame | None
    reason: str = ""
    log: Path | None = None  # None too if the commit does not have the study


@dataclass(frozen=True)
class Options:
    run: Path
    scale: str
    overrides: Sequence[str]  # for `flashkernels study`
    build: str | None
    links: Sequence[Path]  # absolute, and inside the working tree
    seconds: float | None  # the longest that a build or a study may take
    retry: bool  # whether to try again what has failed


class Measurements:
    def __init__(self, repository: Repository, options: Options) -> None:
        self._repository, self._options = repository, options
        self._prefix = f"flashkernels-track-{short_hash(str(options.run.resolve()))}-"
        self._trees: dict[Commit, Worktree] = {}  # the one that was used last comes last
        self._unusable: dict[Commit, Outcome] = {}  # those that cannot be checked out or built

    @contextmanager
    def opened(self) -> Iterator[None]:
        run = self._options.run
        try:
            run.mkdir(parents=True, exist_ok=True)
            lock = FileLock(run / ".lock", timeout=0).acquire()
        except Timeout:
            raise StudyError(f"another `flashkernels track` is writing {run}") from None
        except OSError as error:
            raise files.unwritable(run, error) from None
        with lock:
            self._repository.remove_worktrees(self._prefix)
            try:
                yield
            finally:
                while self._trees:
                    self._trees.popitem()[1].close()

    def first(self, study: str, commit: Commit) -> Outcome:
        """The whole study."""
        if study not in self._repository.names(commit, "study"):
            return Outcome(commit, None, "it does not have this study")
        return self._outcome(study, commit, self._directory(commit), [], "measuring")

    def again(self, study: str, commit: Commit, points: list[Row], occasion: object) -> Outcome:
        """Just these points, in a new process. Each occasion gets a measurement of its own."""
        directory = self._directory(commit) / "again" / short_hash([points, occasion])
        return self._outcome(study, commit, directory, points, "checking a change in")

    def _directory(self, commit: Commit) -> Path:
        return self._options.run / commit.sha[:12]

    def _outcome(
        self, study: str, commit: Commit, directory: Path, points: list[Row], activity: str
    ) -> Outcome:
        stamp, parquet = directory / "shards" / f"{study}.json", directory / f"{study}.parquet"
        kept = json.loads(stamp.read_bytes()) if stamp.exists() else {}
        if kept.get("conditions") == self._conditions:
            if kept["log"] and not self._options.retry:
                return Outcome(commit, None, kept["reason"], Path(kept["log"]))
            if not kept["log"] and parquet.exists():
                rows = results.read(parquet)
                if Provenance.of_row(rows.iloc[0]).holds_in(os.environ):
                    return Outcome(commit, rows)

        print(f"{commit}: {activity} {study}", file=sys.stderr, flush=True)
        stamp.unlink(missing_ok=True)
        with supervisor.alone(self._options.run):
            outcome = self._prepare(commit) or self._measure(study, commit, parquet, points)
        if outcome.rows is None:
            print(f"  failed: {outcome.reason}", file=sys.stderr, flush=True)
        log = outcome.log and str(outcome.log)
        kept = {"conditions": self._conditions, "reason": outcome.reason, "log": log}
        files.write(stamp, json.dumps(kept), durable=True)
        return outcome

    @cached_property
    def _conditions(self) -> str:
        """If any differs, `flashkernels study` is run again, and decides which rows still hold."""
        options = self._options
        linked = [x for link in options.links for x in sorted([link, *link.rglob("*")])]
        names = variables.matching([*variables.FOR_SPEED, "CUDA_VISIBLE_DEVICES"], os.environ)
        return short_hash(
            [
                [options.scale, options.overrides, options.build, options.seconds],
                [(str(x), x.stat().st_size, x.stat().st_mtime_ns) for x in linked if x.is_file()],
                [platform.node(), len(processes.own_cores()), sys.version],
                sorted({f"{x.name} {x.version}" for x in metadata.distributions()}),
                {name: os.environ[name] for name in names},
            ]
        )

    def _log(self, commit: Commit, name: str) -> Path:
        return self._options.run / "logs" / f"{commit.sha[:12]}-{name}.log"

    def _prepare(self, commit: Commit) -> Outcome | None:
        """Give the commit a worktree that is ready to measure in, or else say why it has none."""
        if commit in self._trees:
            self._trees[commit] = self._trees.pop(commit)
        if commit in self._trees or commit in self._unusable:
            return self._unusable.get(commit)
        if len(self._trees) == _MOST_WORKTREES:
            self._trees.pop(next(iter(self._trees))).close()
        tree = self._trees[commit] = Worktree(self._repository, self._prefix)
        step, build = "checkout", self._options.build
        try:
            tree.check_out(commit, self._log(commit, step))
            for link in self._options.links:
                if not os.path.lexists(place := tree.counterpart(link)):  # the commit's own stays
                    place.parent.mkdir(parents=True, exist_ok=True)
                    place.symlink_to(link)
            if build:
                self._run(tree, build, self._log(commit, step := "build"))
        except Failure as error:
            reason = f"the {step} failed: {error}"
            self._unusable[commit] = _failed(commit, reason, self._log(commit, step))
        return self._unusable.get(commit)

    def _measure(self, study: str, commit: Commit, parquet: Path, points: list[Row]) -> Outcome:
        tree, options, directory = self._trees[commit], self._options, parquet.parent
        link = tree.project / _LINK
        for path in (link.parent, link):  # a commit's results/ may lead to the user's own
            if path.is_symlink():
                path.unlink()
        for path in (link.parent, directory):
            path.mkdir(parents=True, exist_ok=True)
        link.symlink_to(directory.resolve(), target_is_directory=True)

        words = [f"study={study}", f"scale={options.scale}", f"run={_LINK.name}"]
        words += [*options.overrides, *_overrides(Project(tree.project), study, points)]
        log = self._log(commit, f"{study}-{directory.name}" if points else study)
        try:
            # With -P, no file of the project's can stand in for a module of the harness's.
            self._run(tree, [sys.executable, "-P", "-m", "flashkernels", "study", *words], log)
            rows = results.read(parquet)
            used = Provenance.of_row(rows.iloc[0])
            try:
                imports.require_own_code(used, self._repository, tree, options.links)
            except (Failure, StudyError):
                _discard(parquet)
                raise
        except Failure as error:
            return _failed(commit, str(error).replace(str(_LINK), str(directory)), log)
        return Outcome(commit, rows)

    def _run(self, tree: Worktree, command: str | list[str], log: Path) -> None:
        folders = [*map(str, imports.search_path(self._repository, tree))]
        path = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))
        own = {"PWD": str(tree.project), "PYTHONPATH": path}
        tree.run(command, tree.project, environment() | own, log, self._options.seconds)


def _failed(commit: Commit, reason: str, log: Path) -> Outcome:
    with log.open("a", encoding="utf-8") as file:
        print(f"\n{commit} has no result: {reason}", file=file)
    return Outcome(commit, None, reason, log)


def _discard(parquet: Path) -> None:
    """Rows of other code than the commit's. The next attempt would take them for measured."""
    for path in [parquet, *(parquet.parent / "shards" / parquet.stem).glob("*/*.parquet")]:
        path.unlink()


def _overrides(project: Project, study: str, points: list[Row]) -> list[str]:
    """Those that choose exactly these points, by pairing all axes."""
    if not points:
        return []
    swept = next(iter(project.described(study).sweep.values()))
    lists = {axis: [point[axis] for point in points] for axis in points[0] if axis in swept}
    chosen = lists | {"study.paired": list(lists)}
    return [f"{key}={json.dumps(values, ensure_ascii=False)}" for key, values in chosen.items()]
