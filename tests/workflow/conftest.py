import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

TOY = Path(__file__).with_name("toy")


class Checkout:
    """A copy of the workflow, in a directory with a space in its name, to run commands in."""

    def __init__(self, source, root):
        self.source, self.root = source, root
        ignore = shutil.ignore_patterns("__pycache__")
        for name in ("conf", "experiments", "flashkernels", "paper", "plots", "profiles"):
            shutil.copytree(source / name, root / name, ignore=ignore)
        shutil.copy(source / "Snakefile", root)

    def add_toy_study(self):
        """Three new files, and no edit to any other."""
        shutil.copy(TOY / "study.py", self.root / "experiments/studies/toy.py")
        shutil.copy(TOY / "study.yaml", self.root / "conf/study/toy.yaml")
        shutil.copy(TOY / "plot.py", self.root / "plots/studies/toy.py")

    def start(self, command):
        return subprocess.Popen(
            [sys.executable, "-m", *(command.split() if isinstance(command, str) else command)],
            cwd=self.root,
            env=os.environ | {"TRITON_INTERPRET": "0"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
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

    def append(self, path, text):
        (self.root / path).write_text(self.read(path) + text)

    def replace(self, path, old, new):
        assert old in self.read(path)
        (self.root / path).write_text(self.read(path).replace(old, new))

    def read(self, path):
        return (self.root / path).read_text()

    def rows(self, name="adhoc/toy"):
        return pd.read_parquet(self.root / "results" / f"{name}.parquet")

    def visits(self):
        """The n of each point that the toy study has set up."""
        path = self.root / "visits"
        return [int(n) for n in path.read_text().split()] if path.exists() else []


@pytest.fixture
def checkout(pytestconfig, tmp_path):
    return Checkout(pytestconfig.rootpath, tmp_path / "a checkout")


@pytest.fixture
def toy(checkout):
    """The toy study alone, with which Snakemake starts sooner."""
    for path in (checkout.root / "conf/study").iterdir():
        path.rename(path.with_suffix(".unused"))
    checkout.replace("paper/results.typ", '".yaml"', 'if study == "toy" {".yaml"} else {".unused"}')
    claim = "{text: t, study: toy, of: tuned, over: flashkernels, at_least: 1}"
    (checkout.root / "conf/claims.yaml").write_text(
        f"sources: [{{name: n, hardware: h, claims: [{claim}]}}]"
    )
    checkout.add_toy_study()
    return checkout
