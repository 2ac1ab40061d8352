"""The `flashkernels` command. Each subcommand imports only what it needs."""

import argparse
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from flashkernels import __version__, _doctor

# These commands parse their own arguments.
_HANDED_ON = {
    "study": "measure one study's points, given as Hydra overrides",
    "profile": "print one row's kernels or functions, and write a trace of them",
    "plot": "write the figures and tables of a run",
    "claims": "print each claim's verdict on a run",
    "compare": "say what is faster or slower in one run than in another",
}


def main(words: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if words is None else words)
    cut = words.index("--") if "--" in words else len(words)
    arguments = None if words and words[0] in _HANDED_ON else _parser().parse_args(words[:cut])
    if words[0] == "doctor":
        print(_doctor.report())
        return 0
    if command := _doctor.install_command("paper"):
        print(
            f"error: this needs flashkernels[paper]. Install it with\n  {command}", file=sys.stderr
        )
        return 2
    try:
        if arguments is None:
            return _hand_on(words)
        if arguments.directory.exists() and not arguments.directory.is_dir():
            print(f"error: {arguments.directory} is not a directory", file=sys.stderr)
            return 2
        if arguments.command == "init":
            return _init(arguments.directory)
        return _reproduce(arguments, words[cut + 1 :])
    except KeyboardInterrupt:
        return 130


def _hand_on(words: list[str]) -> int:
    if words[0] in ("study", "profile"):
        from flashkernels.bench.measuring import command

        (command.main if words[0] == "study" else command.profile)(words[1:])
        return 0
    from flashkernels.bench.reporting import commands

    return commands.main(words)


def _init(directory: Path) -> int:
    from flashkernels.bench import StudyError
    from flashkernels.bench.workflow.starter import write_project

    try:
        write_project(directory)
    except StudyError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    command = shlex.join(["flashkernels", "reproduce", str(directory), "--scale", "smoke"])
    print(f"Wrote a project in {directory}. Its README.md says what is where. Next:\n  {command}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "flashkernels", description="Measure kernels, ours or your own."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="show devices, back ends, versions and what is missing")
    init = commands.add_parser("init", help="write a small project for a kernel of your own")
    init.add_argument("directory", metavar="DIR", type=Path)
    reproduce = commands.add_parser(
        "reproduce",
        help="measure this machine and build a paper: DIR's own if it has studies, or else ours",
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
    reproduce.add_argument(
        "--force",
        action="store_true",
        help="measure again even if nothing has changed; the replaced rows go to the history",
    )
    for name, description in _HANDED_ON.items():
        commands.add_parser(name, help=description)
    return parser


def _reproduce(arguments: argparse.Namespace, extra: Sequence[str]) -> int:
    from flashkernels.bench.project import Project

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
        print(
            f"error: {root} has studies and no Snakefile: see `flashkernels init`", file=sys.stderr
        )
        return 2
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
