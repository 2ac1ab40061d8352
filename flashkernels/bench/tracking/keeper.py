"""Cleans up after one worktree, however the process that uses it ends.

It runs as a script, in a session of its own. Each line of its input names the process group that is
at work in the worktree, or is 0. The input ends when its writer closes it or is killed.
"""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path


def kill(group: int) -> None:
    with suppress(ProcessLookupError):
        if hasattr(os, "killpg"):
            os.killpg(group, signal.SIGKILL)
        else:
            os.kill(group, signal.SIGTERM)


def remove(repository: Path, tree: Path) -> None:
    """The worktree, the temporary directory that holds it, and git's record of it.

    `git worktree prune` would also forget any worktree of the user's that is on an absent disk.
    """
    shutil.rmtree(tree.parent, ignore_errors=True)
    command = ["git", "worktree", "remove", "--force", "--force", str(tree)]
    subprocess.run(command, cwd=repository, capture_output=True, check=False)


if __name__ == "__main__":
    groups = [0, *map(int, sys.stdin)]
    if groups[-1]:
        kill(groups[-1])
    remove(*map(Path, sys.argv[1:]))
