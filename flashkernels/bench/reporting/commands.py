"""Figures, tables, claims and the paper, from the parquet files of a run."""

import argparse
import gc
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from flashkernels.bench import provenance
from flashkernels.bench.study import StudyError

RUN = "a run's directory, or its name under results/"
# Each command imports only what it needs, since Snakemake starts one for every study.
_MODULES = {"plot": "plotting", "claims": "claims_command", "compare": "compare", "paper": "paper"}


class Parser(argparse.ArgumentParser):
    """Of a command that takes runs. If it is given none, it names those that there are."""

    def error(self, message: str) -> NoReturn:
        if "are required" in message:
            message += f". Name a run with results{_runs_below('.')}"
        super().error(message)


def run_path(name: str) -> Path:
    for path in (Path(name), Path("results", name)):
        if path.is_file() or any(
            path.glob("*/*.parquet" if path.name == "history" else "*.parquet")
        ):
            return path
    raise argparse.ArgumentTypeError(no_results(name))


def no_results(name: str) -> str:
    """A message that names the runs that there are."""
    return f"there are no results in {name}{_runs_below(name)}"


def _runs_below(name: str) -> str:
    below = [*Path().glob("results/*/*.parquet"), *Path(name).glob("results/*/*.parquet")]
    runs = ", ".join(sorted({str(path.parent) for path in below}))
    return f". These runs have some: {runs}" if runs else ""


def share(word: str) -> float:
    try:
        if 0 <= float(word) < float("inf"):
            return float(word)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a share such as 0.1, not {word}")


def main_of_a_job(words: Sequence[str], fingerprints: Mapping[bytes, str]) -> int:
    """In a forked process, whose collections need not walk what its server has imported."""
    provenance.KNOWN.update(fingerprints)
    gc.freeze()
    return main(words)


def main(words: Sequence[str]) -> int:
    try:
        return pkgutil.resolve_name(f"{__package__}.{_MODULES[words[0]]}:main")(words[1:])
    except StudyError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
