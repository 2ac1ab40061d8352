import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from flashkernels import _cli
from flashkernels.bench.measuring import timing
from flashkernels.bench.project import Project
from flashkernels.bench.workflow.starter import write_project

TOY = Path(__file__).with_name("toy")
OURS = Project.bundled()


class Folder:
    """The working directory, which has a space in its name."""

    def __init__(self, root, capture):
        self.root, self._capture = root, capture

    def call(self, command, status=0):
        """`flashkernels COMMAND` in this process, and what it printed."""
        self._capture.readouterr()
        try:
            code = _cli.main(shlex.split(command) if isinstance(command, str) else command)
        except SystemExit as stop:
            code = stop.code
        printed = "".join(self._capture.readouterr()) + (code if isinstance(code, str) else "")
        assert (1 if isinstance(code, str) else code) == status, printed
        return printed

    def start(self, command):
        """`python -m COMMAND`, in a process of its own."""
        return subprocess.Popen(
            [
                sys.executable,
                "-m",
                *(shlex.split(command) if isinstance(command, str) else command),
            ],
            env=os.environ | {"TRITON_INTERPRET": "0"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            # As from a terminal. A shell's background job would pass on that it ignores Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def run(self, command, status=0):
        process = self.start(command)
        try:
            printed, _ = process.communicate(timeout=240)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
        assert process.returncode == status, printed
        return printed

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def append(self, path, text):
        self.write(path, self.read(path) + text)

    def replace(self, path, old, new):
        assert old in self.read(path)
        self.write(path, self.read(path).replace(old, new))

    def read(self, path):
        return (self.root / path).read_text()

    def rows(self, name="adhoc/toy"):
        return pd.read_parquet(self.root / "results" / f"{name}.parquet")

    def visits(self):
        """The n of each point that the toy study has set up."""
        path = self.root / "visits"
        return [int(n) for n in path.read_text().split()] if path.exists() else []


@pytest.fixture
def folder(tmp_path, monkeypatch, capsys):
    """An empty one. Afterwards our own project is the one that is imported, as it was before."""

    def of_projects():
        return {
            x: sys.modules[x] for x in list(sys.modules) if x.startswith(("experiments", "plots"))
        }

    (root := tmp_path / "a folder").mkdir()
    monkeypatch.chdir(root)
    before = of_projects()
    yield Folder(root, capsys)
    for name in of_projects():
        del sys.modules[name]
    sys.modules.update(before)


@pytest.fixture
def toy(folder):
    """A project with the toy study alone."""
    write_project(folder.root)
    for path in folder.root.rglob("distances.*"):
        path.unlink()
    shutil.copy(TOY / "study.py", "experiments/studies/toy.py")
    shutil.copy(TOY / "study.yaml", "conf/study/toy.yaml")
    shutil.copy(TOY / "plot.py", "plots/studies/toy.py")
    folder.replace("paper/main.typ", "(@distances-figure)", "")
    folder.write("conf/project.yaml", "committed: {reference: smoke}")
    claim = "{text: t, study: toy, of: tuned, over: flashkernels, at_least: 1}"
    folder.write("conf/claims.yaml", f"sources: [{{name: n, hardware: h, claims: [{claim}]}}]")
    return folder


class Clock:
    """It moves only while a call that it made is at work."""

    def __init__(self):
        self.now, self.calls = 0.0, Counter()

    def perf_counter(self):
        return self.now

    def process_time(self):
        return time.process_time()

    def call(self, name, ms):
        def work():
            self.calls[name] += 1
            self.now += (ms() if callable(ms) else ms) / 1e3

        return work


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(timing, "time", made := Clock())
    monkeypatch.setattr(timing, "_seconds_of_others", lambda: None)
    return made
