"""`flashkernels reproduce`, which runs Snakemake on a project."""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from flashkernels.bench.project import Project
from flashkernels.bench.study import StudyError


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "flashkernels reproduce",
        description="Measure this machine and build DIR's paper or, if it has no studies, ours.",
        epilog="Words after -- go to Snakemake, as in: -- --report report.html",
    )
    parser.add_argument("directory", metavar="DIR", type=Path, help="gets results/<run>/")
    parser.add_argument(
        "--scale", help="smoke, cpu or paper (default: paper with a CUDA GPU, else cpu)"
    )
    parser.add_argument("--run", help="the run's name (default: the scale's)")
    parser.add_argument(
        "--target",
        action="append",
        default=[],
        help="a study, a family, measure, figures, claims or paper (the default); may be repeated",
    )
    parser.add_argument("--slurm", action="store_true", help="submit each study to Slurm")
    parser.add_argument(
        "--force",
        action="store_true",
        help="measure again even if nothing has changed; the replaced rows go to the history",
    )
    cut = words.index("--") if "--" in words else len(words)
    return _reproduce(parser.parse_args(words[:cut]), words[cut + 1 :])


def _reproduce(arguments: argparse.Namespace, extra: Sequence[str]) -> int:
    if arguments.directory.exists() and not arguments.directory.is_dir():
        raise StudyError(f"{arguments.directory} is not a directory")
    directory = arguments.directory.absolute()
    scale, run = arguments.scale or ("paper" if arguments.slurm else None), arguments.run
    if run and run[0].isalnum():
        run = f"!!str {run}"  # or Snakemake would read 007 as the number 7
    options = {"scale": scale, "run": run, "force": arguments.force}
    config = [f"{key}={value}" for key, value in options.items() if value]
    root, profile = (
        Project.find(directory).root,
        f"profiles/{'slurm' if arguments.slurm else 'default'}",
    )
    if not (root / "Snakefile").exists():
        raise StudyError(f"{root} has studies and no Snakefile: see `flashkernels init`")
    paths = {
        "snakefile": root / "Snakefile",
        "directory": directory,
        "profile": (root if (root / profile).exists() else Project.bundled().root) / profile,
    }
    flags = [f"--{flag}={path}" for flag, path in paths.items()]
    config = ["--config", *config] if config else []
    # With -P, no file in the working directory can stand in for a module.
    snakemake = [sys.executable, "-P", "-m", "snakemake"]
    return subprocess.call([*snakemake, *arguments.target, *flags, *config, *extra])
