"""Python in a process of its own, in which Triton compiles."""

import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def start_python(*words, **environment):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [sys.executable, *map(str, words)],
        env=os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": path} | environment,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def printed_by(process, timeout=300):
    """Its output, once it has succeeded. One that hangs is ended, with its children."""
    try:
        printed, _ = process.communicate(timeout=timeout)
    except BaseException:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    assert process.returncode == 0, printed
    return printed


def run_python(*words, timeout=300, **environment):
    return printed_by(start_python(*words, **environment), timeout)
