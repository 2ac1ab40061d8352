"""`flashkernels track`. No test rests on a real time: the judged rows are made up."""

import json
import os
import select
import subprocess
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from flashkernels.bench import StudyError, migration, provenance
from flashkernels.bench.project import Project
from flashkernels.bench.provenance import Provenance
from flashkernels.bench.tracking import imports, reports
from flashkernels.bench.tracking.findings import History
from flashkernels.bench.tracking.measurements import Measurements, Options, Outcome
from flashkernels.bench.tracking.repository import Commit, Failure, Repository, Worktree
from tests.workflow.conftest import OURS
from tests.workflow.runs import point

SUBJECT = r"a_b & 5% $\frac$ [red]"
STUDY = """
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from types import SimpleNamespace

import mine, vendored.part
from flashkernels.bench import Case, Method

@dataclass
class Point:
    kind: str
    n: int

def case(point, seed, device):
    seen = {"code": mine.VALUE, "part": vendored.part.VALUE}
    seen |= {name: int(Path(name).read_text()) for name in ("built", "data")}
    columns = {f"metric_{name}": value for name, value in seen.items()}
    return Case([Method("mine", lambda: 1, ours=True)], lambda *_: columns, 1, 1, timed=False)
"""
SWEEP = """# @package _global_
study: {name: s, sweep: {smoke: {kind: ["a, b", c], n: [1, 2]}}}
kind: ${study.sweep.smoke.kind}
n: ${study.sweep.smoke.n}
"""


def git(*words, cwd="."):
    settings = ["user.name=a", "user.email=a@example.org", "protocol.file.allow=always"]
    options = [word for setting in settings for word in ("-c", setting)]
    return subprocess.check_output(["git", *options, *words], cwd=cwd, text=True).strip()


def commit(subject="a commit", cwd="."):
    git("add", "--all", cwd=cwd)
    git("commit", "--quiet", "--allow-empty", "-m", subject, cwd=cwd)
    return git("rev-parse", "HEAD", cwd=cwd)


def worktrees():
    return [
        x for x in git("worktree", "list", "--porcelain").split("\n") if x.startswith("worktree")
    ]


@pytest.fixture
def repository(folder, monkeypatch):
    """With a project in a subdirectory, which is the working directory."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    git("init", "--quiet", "--initial-branch=main")
    folder.write(".gitignore", "results/\nbuilt\ndata\n__pycache__/\n")
    folder.write("bench/conf/study/s.yaml", SWEEP)
    folder.write("bench/conf/scale/smoke.yaml", (OURS.conf / "scale/smoke.yaml").read_text())
    folder.replace("bench/conf/scale/smoke.yaml", "auto", "cpu")
    monkeypatch.chdir("bench")
    return Repository.around(Path())


def test_a_project_has_the_commit_of_the_repository_that_holds_it(folder, repository):
    sha, project = commit()[:12], Project(folder.root / "bench")
    assert provenance.commit(project) == sha
    folder.write("installed/conf/study/s.yaml", SWEEP)
    assert provenance.commit(Project(folder.root / "installed")) is None
    folder.append(".gitignore", "edited\n")
    assert provenance.commit(project) == f"{sha}-dirty"


def test_each_commit_s_own_code_is_measured_once(folder, repository, tmp_path, monkeypatch):
    (library := tmp_path / "library").mkdir()
    git("init", "--quiet", cwd=library)
    (library / "part.py").write_text("VALUE = 5")
    commit(cwd=library)
    git("submodule", "--quiet", "add", str(library), "vendored")
    for package in ("experiments", "experiments/studies"):
        folder.write(f"bench/{package}/__init__.py", "")
    folder.write("bench/experiments/studies/s.py", STUDY)
    folder.write("bench/data", "7")
    shas = []
    for value in (1, None, 3):
        folder.write("src/mine.py", f"VALUE = {value}")
        folder.write("bench/build.sh", f"echo {value} > built" if value else "echo no rule; exit 1")
        shas.append(commit(SUBJECT))
    for path in ("src/mine.py", "bench/vendored/part.py"):
        folder.write(path, "VALUE = 99")
    git("add", "../src")
    monkeypatch.syspath_prepend(folder.root / "src")  # as an editable install would
    monkeypatch.setenv("PYTHONPATH", str(folder.root / "src"), prepend=os.pathsep)
    state = git("status", "--porcelain=v2", "--branch"), (folder.root / ".git/config").read_text()

    command = "track HEAD~2..HEAD --scale smoke --build 'sh build.sh' --link data"
    printed = folder.call(command)
    run = Path("results/track-smoke")
    for sha, value in ((shas[0], 1), (shas[2], 3)):
        rows = pd.read_parquet(run / sha[:12] / "s.parquet")
        seen = rows[["metric_code", "metric_built", "metric_part", "metric_data"]]
        assert seen.to_numpy().tolist() == [[value, value, 5, 7]] * 4
    log = run / "logs" / f"{shas[1][:12]}-build.log"
    assert f'the first commit that breaks it is {shas[1][:7]} "{SUBJECT}"' in printed
    assert f"the build failed: no rule. Its log is {log}" in printed
    assert "no rule" in log.read_text()
    assert SUBJECT in json.loads((run / "tables/s.json").read_text())["table"][1]
    assert (run / "figures/s.pdf").exists()
    assert git("status", "--porcelain=v2", "--branch") == state[0]
    assert (folder.root / ".git/config").read_text() == state[1]
    assert len(worktrees()) == 1

    monkeypatch.setattr(reports, "write", lambda *_: None)
    assert "measuring" not in folder.call(command)
    assert folder.call(f"{command} --retry").count("measuring") == 1

    options = Options(run, "smoke", ["n=9"], "sh build.sh", [Path("data").absolute()], None, False)
    measurements, points = Measurements(repository, options), [("a, b", 2), ("c", 1)]
    with measurements.opened():
        chosen = [{"kind": kind, "n": n} for kind, n in points]
        again = measurements.again("s", Commit(shas[0], ""), chosen, occasion=0)
    assert list(zip(again.rows["kind"], again.rows["n"], strict=True)) == points


def test_a_kill_leaves_no_worktree_and_no_process(repository, tmp_path):
    """The build kills its caller. Reading the pipe ends when the last of the build has ended."""
    sha = commit()
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    script = f"""
import os, pathlib
from flashkernels.bench.tracking.repository import *
tree = Worktree(Repository.around(pathlib.Path()), "flashkernels-test-")
tree.check_out(Commit("{sha}", ""), pathlib.Path("log"))
print(tree.top, flush=True)
tell = tree._tell_keeper
def tell_and_die(group):
    tell(group)
    while not pathlib.Path("started").exists():
        pass
    os.kill(os.getpid(), 9)
tree._tell_keeper = tell_and_die
tree.run("exec > '{pipe}'; touch started; sleep 600", ".", os.environ, pathlib.Path("log"))
"""
    # The keeper inherits the output, so this returns when it has done its work.
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=200
    )
    assert done.returncode == -9, done.stderr
    assert not Path(done.stdout.strip()).parent.exists()
    assert len(worktrees()) == 1
    assert select.select([reader], [], [], 60)[0]
    os.close(reader)


def test_only_its_own_leftover_worktrees_are_removed(repository, tmp_path):
    commit()
    for name in ("ours-1", "users"):
        git("worktree", "add", "--quiet", "--detach", str(tmp_path / name / "tree"))
    (tmp_path / "users").rename(tmp_path / "on an absent disk")
    repository.remove_worktrees("ours-")
    assert worktrees()[1:] == [f"worktree {tmp_path / 'users/tree'}"]
    assert not (tmp_path / "ours-1").exists()


def test_a_command_that_never_ends_is_given_up(repository):
    tree = Worktree(repository, "flashkernels-test-")
    with pytest.raises(Failure, match=r"no end after 0\.01 s"):
        tree.run("sleep 600", Path(), os.environ, Path("log"), 0.01)
    tree.close()


def test_the_working_tree_s_code_and_installed_copies_are_refused(folder, repository, monkeypatch):
    site = folder.root.parent / "site"
    (package := site / "mine-1.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (package / "direct_url.json").write_text(json.dumps({"url": folder.root.as_uri()}))
    monkeypatch.syspath_prepend(site)
    tree = Worktree(repository, "flashkernels-test-")
    tree.close()
    library = folder.root / "build/kernel.bin"
    used = Provenance({"kernel.py": "", os.path.relpath(library, tree.project): ""}, {}, {})
    with pytest.raises(Failure, match=r"kernel\.bin, which is the working tree's"):
        imports.require_own_code(used, repository, tree, [])
    imports.require_own_code(used, repository, tree, [library.parent])
    used.sources[os.path.relpath(library.with_suffix(".py"), tree.project)] = ""
    with pytest.raises(StudyError, match=r"the same .*kernel\.py, which is code"):
        imports.require_own_code(used, repository, tree, [library.parent])
    with pytest.raises(StudyError, match="an installed copy of mine"):
        imports.require_own_code(Provenance({}, {"mine": "1"}, {}), repository, tree, [])


def test_an_editable_install_by_an_import_hook_leads_to_the_worktree(
    folder, repository, monkeypatch
):
    folder.write("src/hooked/__init__.py", "")
    site = folder.root.parent / "site"
    (package := site / "hooked-1.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Name: hooked\nVersion: 1\n")
    (package / "direct_url.json").write_text(json.dumps({"url": folder.root.as_uri()}))
    (package / "top_level.txt").write_text("hooked")
    monkeypatch.syspath_prepend(site)
    hook = SimpleNamespace(
        find_spec=lambda name, *_: PathFinder.find_spec(name, [str(folder.root / "src")])
    )
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, hook])
    tree = Worktree(repository, "flashkernels-test-")
    tree.close()
    assert tree.top / "src" in imports.search_path(repository, tree)


def test_a_range_follows_first_parents_from_where_it_branched_off(repository):
    def subjects(span):
        return [x.subject for x in repository.commits(span)]

    start = commit("start")
    commit("on main")
    git("switch", "--quiet", "--create", "side", start)
    commit("aside")
    assert subjects("main..side") == ["start", "aside"]
    git("switch", "--quiet", "main")
    git("merge", "--quiet", "side", "-m", "merge")
    assert subjects(f"{start}..") == ["start", "on main", "merge"]


def test_what_is_refused(folder, repository, tmp_path, monkeypatch):
    commit(), commit()
    folder.write("bench/lib/kernel.so.1", "")
    Path("program").symlink_to(sys.executable)
    for words, message in {
        "HEAD": "give the commits as START..END",
        "HEAD~...HEAD": "give the commits as START..END",
        "HEAD~5..HEAD": "HEAD~5 is not a commit",
        "HEAD..HEAD~": "the older one comes first",
        "HEAD~.. --study t": "has no study 't', only s",
        "HEAD~.. --scale huge": "has no scale 'huge', only smoke",
        "HEAD~.. --scale smoke --link absent": "--link takes a file or folder",
        "HEAD~.. --scale smoke --link lib": "kernel.so.1, which is code",
        "HEAD~.. --scale smoke --link program": "program, which is code",
        "HEAD~.. --scale smoke run=x": "write --run=x",
    }.items():
        assert message in folder.call(f"track {words}", status=2)
    assert not Path("results").exists()
    monkeypatch.chdir(folder.root)
    assert "Run this in a project's directory" in folder.call("track HEAD~..", status=2)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    assert "must be a project in a git repository" in folder.call("track a..b", status=2)


def rows_of(ms, spread=0.01, **columns):
    samples = ms * np.array([1 - spread, 1 + spread] * 3)
    return migration.upgraded(point({"flashkernels": samples, "peer": [9] * 6}, **columns), 2)


def tracked(true_ms, first=None, spread=0.01):
    """The history of these times. `first` has the rows of first measurements that are off."""
    repeats = []

    def again(commit, points, occasion):
        assert points == [{"n": 1}]
        repeats.append(int(commit.sha))
        return Outcome(commit, rows_of(true_ms[repeats[-1]], spread))

    history = History(0.1, again)
    for place, ms in enumerate(true_ms):
        at = Commit(str(place), SUBJECT)
        failed = Outcome(at, None, "it crashed", Path("its.log"))
        history.add(Outcome(at, (first or {}).get(place, rows_of(ms))) if ms else failed)
    found = [(int(x.since.sha), int(x.commit.sha), x.change.verdict) for x in history.findings]
    return history, found, repeats


def test_each_step_is_named_once_after_the_pair_has_taken_turns():
    _, found, repeats = tracked([1, 1, 2, 2, 1, 1])
    assert found == [(1, 2, "slower"), (3, 4, "faster")]
    assert repeats == [2, 1, 1, 2, 4, 3, 3, 4]


@pytest.mark.parametrize("first", [{}, {0: rows_of(1, noisy=True)}])
def test_a_slow_drift_is_found_though_no_step_shows_it(capsys, first):
    history, found, _ = tracked([1, 1, 1.05, 1.1, 1.15, 1.2], first)
    since = len(first)
    assert found == [(since, 4, "slower")]
    reports.show(Path(), {"s": history})
    assert f'is at 4 "{SUBJECT}", having built up over {since}..4.' in capsys.readouterr().out


@pytest.mark.parametrize("place", [0, 2])
def test_a_slow_spell_of_the_machine_is_no_change(place):
    history, found, repeats = tracked([1] * 6, {place: rows_of(2)})
    assert found == []
    assert history.dismissed
    assert max(repeats) <= place + 1  # the later commits raise no alarm


def test_a_suspect_that_cannot_be_settled_is_said_to_be(capsys):
    history, found, _ = tracked([1, 1.3], spread=0.2)
    assert found == []
    reports.show(Path(), {"s": history})
    assert "Neither confirmed nor dismissed: 1 " in capsys.readouterr().out


def test_a_result_that_turns_wrong_needs_no_second_look():
    _, found, repeats = tracked([1] * 3, {x: rows_of(1, error_contract=[5, 0]) for x in (1, 2)})
    assert (found, repeats) == ([(0, 1, "now wrong")], [])


def test_a_failure_is_a_gap_that_shares_the_blame(capsys):
    history, found, _ = tracked([2, 2, None, 6])
    assert found == [(1, 3, "slower")]
    reports.show(Path(), {"s": history})
    assert "or a commit of 1..3 that has no result" in capsys.readouterr().out
    (axes,) = reports.figure(reports._rows(history), history).axes
    np.testing.assert_allclose(axes.lines[0].get_ydata().astype(float), [1, 1, np.nan, 3])


@pytest.mark.parametrize(
    ("times", "status"),
    [([1, 1], 0), ([2, 1], 0), ([1, 2], 1), ([1, 1, None], 1), ([None, 1], 2), ([1, 1, 1.3], 2)],
)
def test_the_gate(folder, repository, monkeypatch, times, status):
    true_ms = {commit(): ms for ms in times}

    def measure(self, study, at, *of_a_repeat):
        ms, spread = true_ms[at.sha], 0.2 if of_a_repeat else 0.01
        return (
            Outcome(at, rows_of(ms, spread))
            if ms
            else Outcome(at, None, "it crashed", Path("its.log"))
        )

    for name in ("first", "again"):
        monkeypatch.setattr(Measurements, name, measure)
    monkeypatch.setattr(reports, "write", lambda *_: None)
    folder.call(f"track HEAD~{len(times) - 1}.. --scale smoke --fail-on-regression", status)
