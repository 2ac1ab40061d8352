"""The user's git repository: the commits of a range, and a worktree for any of them."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from flashkernels.bench import text
from flashkernels.bench.study import StudyError
from flashkernels.bench.tracking import keeper

# Git sets these for a hook. They would turn a command in a worktree on the user's own index.
_OF_A_HOOK = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_GIT = ("git", "-c", f"core.hooksPath={os.devnull}")
_SUBMODULE = "160000"  # the mode of its entry in a tree


class Commit(NamedTuple):
    sha: str
    subject: str

    @property
    def short(self) -> str:
        return self.sha[:7]

    def __str__(self) -> str:
        return f'{self.short} "{self.subject}"'


class Failure(Exception):
    """One commit could not be checked out, built or measured. The message says why."""


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _OF_A_HOOK}


def _git(directory: Path, *words: str) -> str:
    try:
        done = subprocess.run(
            [*_GIT, *words], cwd=directory, env=environment(), capture_output=True, check=False
        )
    except FileNotFoundError:
        raise StudyError("this needs git, which is not installed") from None
    if done.returncode:
        raise Failure(done.stderr.decode(errors="replace").strip().removeprefix("fatal: "))
    return done.stdout.decode(errors="replace").removesuffix("\n")


@dataclass(frozen=True)
class Repository:
    top: Path  # of the user's working tree, resolved
    project: Path  # there or below

    @staticmethod
    def around(project: Path) -> "Repository":
        try:
            top = _git(project, "rev-parse", "--show-toplevel")
        except Failure as error:
            raise StudyError(
                f"{project.resolve()} must be a project in a git repository, and git says: {error}"
            ) from None
        return Repository(Path(top).resolve(), project.resolve())

    def resolve(self, revision: str) -> str:
        try:
            return _git(
                self.top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
            )
        except Failure:
            raise StudyError(f"{revision} is not a commit of {self.top}") from None

    def commits(self, span: str) -> list[Commit]:
        """Those of START..END along first parents, oldest first, after the one that they build on.

        That is START, unless END's line has branched off before it.
        """
        start, dots, end = span.partition("..")
        if not (start and dots) or end.startswith("."):
            raise StudyError(f"give the commits as START..END, such as HEAD~5..HEAD, not {span!r}")
        first, last = self.resolve(start), self.resolve(end or "HEAD")
        count = int(_git(self.top, "rev-list", "--first-parent", "--count", f"{first}..{last}"))
        if not count:
            raise StudyError(f"{span} holds no commit: the older one comes first")
        options = "--first-parent", f"--max-count={count + 1}", "--encoding=UTF-8"
        lines = _git(self.top, "rev-list", *options, "--format=%s", last, "--").split("\n")
        if len(lines) < 2 * (count + 1):
            raise StudyError(f"the two ends of {span} have no history in common in this clone")
        return [
            Commit(header.split()[1], text.on_one_line(subject))
            for header, subject in zip(lines[::2], lines[1::2], strict=True)
        ][::-1]

    def names(self, commit: Commit, group: str) -> list[str]:
        """The studies, or the scales, that the project's conf/ holds at this commit."""
        paths = _git(self.project, "ls-tree", "-z", "--name-only", commit.sha, f"conf/{group}/")
        return [Path(path).stem for path in paths.split("\0") if path.endswith(".yaml")]

    def remove_worktrees(self, prefix: str) -> None:
        """Those that were made with this prefix, and have outlived their keeper."""
        for line in _git(self.top, "worktree", "list", "--porcelain").split("\n"):
            tree = Path(line.removeprefix("worktree "))
            if line.startswith("worktree ") and tree.parent.name.startswith(prefix):
                keeper.remove(self.top, tree)


class Worktree:
    """A temporary one. Once it is closed, or this process is killed, a keeper removes it."""

    def __init__(self, repository: Repository, prefix: str) -> None:
        self._repository = repository
        self.top = Path(tempfile.mkdtemp(prefix=prefix)).resolve() / repository.top.name
        self.project = self.counterpart(repository.project)
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", keeper.__file__, repository.top, self.top],
            stdin=subprocess.PIPE, bufsize=0, env=environment(), start_new_session=True,
        )  # fmt: skip

    def counterpart(self, path: Path) -> Path:
        """Of a path in the user's working tree."""
        return self.top / path.relative_to(self._repository.top)

    def check_out(self, commit: Commit, log: Path) -> None:
        command = [*_GIT, "worktree", "add", "--quiet", "--detach", str(self.top), commit.sha]
        self.run(command, self._repository.top, environment(), log)
        _check_out_submodules(self._repository.top, self.top)

    def run(
        self,
        command: str | Sequence[str],
        directory: Path,
        variables: Mapping[str, str],
        log: Path,
        seconds: float | None = None,
    ) -> None:
        """A program, or a line for the shell. If it fails, its error message is the `Failure`'s."""
        with log.open("wb") as output:
            process = subprocess.Popen(
                command, shell=isinstance(command, str), cwd=directory, env=variables,
                stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True,
            )  # fmt: skip
        try:
            self._tell_keeper(process.pid)
            code = process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise Failure(f"no end after {seconds:g} s") from None
        finally:
            if process.returncode is None:
                keeper.kill(process.pid)
                process.wait()
            self._tell_keeper(0)
        if code:
            lines = log.read_text(errors="replace").strip().splitlines()
            errors = [line for line in lines if "error: " in line] or lines[-1:]
            raise Failure(errors[0].removeprefix("error: ") if errors else f"exit status {code}")

    def close(self) -> None:
        self._keeper.communicate()

    def _tell_keeper(self, group: int) -> None:
        assert self._keeper.stdin is not None
        self._keeper.stdin.write(b"%d\n" % group)


def _check_out_submodules(users: Path, tree: Path) -> None:
    """Those that the user has, each at its recorded commit, from the user's own clone of it.

    `git submodule update` would use the network, and write to the user's configuration.
    """
    for entry in _git(tree, "ls-tree", "-r", "-z", "HEAD").split("\0"):
        fields, _, name = entry.partition("\t")
        if fields.startswith(_SUBMODULE) and (users / name / ".git").exists():
            try:
                _git(tree, "clone", "--shared", "--no-checkout", "--", str(users / name), name)
                _git(tree / name, "checkout", "--detach", fields.split()[2])
            except Failure as error:
                raise Failure(f"the submodule {name} may need `git fetch`: {error}") from None
            _check_out_submodules(users / name, tree / name)
