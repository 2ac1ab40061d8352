"""The `flashkernels` command. It runs the workflow in a subprocess, and imports none of it."""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from flashkernels import __version__, _doctor

# These commands parse their own arguments: the workflow's module and words, and a description.
_HANDED_ON = {
    "study": (["experiments"], "measure one study's points, given as Hydra overrides"),
    "plot": (["plots", "plot"], "write the figures and tables of a run"),
    "claims": (["plots", "claims"], "print each claim's verdict on a run"),
    "compare": (["plots", "compare"], "say what is faster or slower in one run than in another"),
}


def main(words: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if words is None else words)
    if words and words[0] in _HANDED_ON:
        return _run([*_HANDED_ON[words[0]][0], *words[1:]])
    cut = words.index("--") if "--" in words else len(words)
    arguments = _parser().parse_args(words[:cut])
    if arguments.command == "doctor":
        print(_doctor.report())
        return 0
    return _reproduce(arguments, words[cut + 1 :])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("flashkernels", description="Rerun and judge the paper.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="show devices, back ends, versions and what is missing")
    reproduce = commands.add_parser(
        "reproduce",
        help="measure this machine and build the paper",
        epilog="Words after -- go to Snakemake, as in: -- --report report.html",
    )
    reproduce.add_argument("directory", metavar="DIR", type=Path, help="gets results/<run>/")
    reproduce.add_argument(
        "--scale", help="smoke, cpu or paper (default: paper with a CUDA GPU, else cpu)"
    )
    reproduce.add_argument("--run", help="the run's name (default: the scale's)")
    reproduce.add_argument(
        "--target",
        action="append",
        default=[],
        help="a study, a family, measure, figures, claims or paper (the default); may be repeated",
    )
    reproduce.add_argument("--slurm", action="store_true", help="submit each study to Slurm")
    for name, (_, description) in _HANDED_ON.items():
        commands.add_parser(name, help=description)
    return parser


def _reproduce(arguments: argparse.Namespace, extra: Sequence[str]) -> int:
    directory, workflow = arguments.directory.absolute(), _workflow()
    if directory.exists() and not directory.is_dir():
        print(f"error: {arguments.directory} is not a directory", file=sys.stderr)
        return 2
    scale, run = arguments.scale or ("paper" if arguments.slurm else None), arguments.run
    if run and run[0].isdigit():
        run = f"!!str {run}"  # or Snakemake would read 007 as the number 7
    config = [f"{key}={value}" for key, value in (("scale", scale), ("run", run)) if value]
    profile = workflow / "profiles" / ("slurm" if arguments.slurm else "default")
    paths = {"snakefile": workflow / "Snakefile", "directory": directory, "profile": profile}
    flags = [f"--{flag}={path}" for flag, path in paths.items()]
    config = ["--config", *config] if config else []
    return _run(["snakemake", *arguments.target, *flags, *config, *extra])


def _workflow() -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parent
    return package / "_workflow" if (package / "_workflow").is_dir() else package.parent


def _run(module_and_words: Sequence[str]) -> int:
    if command := _doctor.install_command("paper"):
        print(
            f"error: this needs flashkernels[paper]. Install it with\n  {command}", file=sys.stderr
        )
        return 2
    path = os.pathsep.join(filter(None, [str(_workflow()), os.environ.get("PYTHONPATH")]))
    # Without the safe path, a `plots.py` of the user's in the working directory would stand in.
    environment = os.environ | {"PYTHONPATH": path, "PYTHONSAFEPATH": "1"}
    try:
        return subprocess.call([sys.executable, "-m", *module_and_words], env=environment)
    except KeyboardInterrupt:
        return 130
