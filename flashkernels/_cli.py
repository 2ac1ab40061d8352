"""The `flashkernels` command. Each subcommand parses its own words, and imports only its needs."""

import argparse
import pkgutil
import sys
from collections.abc import Sequence

from flashkernels import __version__, _doctor

# Each one's function, below flashkernels.bench, and what it does.
_HARNESS_COMMANDS = {
    "init": ("workflow.starter:main", "write a small project for a kernel of your own"),
    "reproduce": ("workflow.running:main", "measure this machine, and build a project's paper"),
    "study": ("measuring.command:main", "measure one study's points, given as Hydra overrides"),
    "profile": (
        "measuring.command:profile",
        "print one row's kernels or functions, and trace them",
    ),
    "verify": ("verifying:main", "measure only what this device's claims need, and judge them"),
    "track": ("tracking:main", "measure each commit of a project, and draw the history"),
    "plot": ("reporting.plotting:main", "write the figures and tables of a run, or of several"),
    "claims": ("reporting.claims_command:main", "print each claim's verdict on a run"),
    "compare": (
        "reporting.compare:main",
        "say what is faster or slower in one run than in another",
    ),
}


def main(words: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if words is None else words)
    if not words or words[0] not in _HARNESS_COMMANDS:
        _parser().parse_args(words)  # which returns only for the one other command
        print(_doctor.report())
        return 0
    if command := _doctor.install_command("paper"):
        print(
            f"error: this needs flashkernels[paper]. Install it with\n  {command}", file=sys.stderr
        )
        return 2
    from flashkernels.bench import StudyError

    function, _ = _HARNESS_COMMANDS[words[0]]
    try:
        return pkgutil.resolve_name(f"flashkernels.bench.{function}")(words[1:]) or 0
    except StudyError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as after `| head`
        return 0
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "flashkernels", description="Measure kernels, ours or your own."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="show devices, back ends, versions and what is missing")
    for name, (_, description) in _HARNESS_COMMANDS.items():
        commands.add_parser(name, help=description)
    return parser
