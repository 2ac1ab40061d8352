"""Figures, tables, claims and the paper, from the parquet files of a run."""

import argparse
import gc
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from flashkernels.bench import provenance
from flashkernels.bench.study import StudyError

_RUN = "a run's directory, or its name under results/"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("flashkernels", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, description: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=description, description=description)

    plot = command("plot", "Write figures/ and tables/ beside the results.")
    plot.add_argument("run", type=_run, help=f"{_RUN}, or one parquet file")
    claims = command("claims", "Print each claim's verdict on a run.")
    claims.add_argument("run", type=_run, help=_RUN)
    claims.add_argument("--all", action="store_true", help="list those that it cannot test, too")
    claims.add_argument("--study", action="append", default=[], help="only its claims; may repeat")
    claims.add_argument("--write", action="store_true", help="write tables/claims.* instead")
    compare = command("compare", "Say what is faster or slower in B than in A.")
    for name in ("A", "B"):
        compare.add_argument(name, type=_run, help=f"{_RUN}, or RUN/history")
    compare.add_argument(
        "--threshold", type=_share, default=0.1, help="the least change that counts (default: 0.1)"
    )
    compare.add_argument("--all", action="store_true", help="list every point, changed or not")
    compare.add_argument(
        "--fail-on-regression",
        action="store_true",
        help="exit with 1 if one of our methods is slower or no longer runs, or a result became "
        "wrong, and with 2 if no time of ours could be judged",
    )
    command("paper", "Typeset paper.pdf from a run's tables.").add_argument("run", type=_run)
    return parser


def _run(name: str) -> Path:
    for path in (Path(name), Path("results", name)):
        if path.is_file() or any(
            path.glob("*/*.parquet" if path.name == "history" else "*.parquet")
        ):
            return path
    raise argparse.ArgumentTypeError(no_results(name))


def no_results(name: str) -> str:
    """A message that names the runs that there are."""
    below = [*Path().glob("results/*/*.parquet"), *Path(name).glob("results/*/*.parquet")]
    runs = ", ".join(sorted({str(path.parent) for path in below}))
    return f"there are no results in {name}" + (f". These runs have some: {runs}" if runs else "")


def _share(word: str) -> float:
    try:
        if 0 <= float(word) < float("inf"):
            return float(word)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a share such as 0.1, not {word}")


def _carry_out(arguments: argparse.Namespace) -> int:
    """Each command imports only what it needs, since Snakemake starts one for every study."""
    if arguments.command == "plot":
        from flashkernels.bench import results
        from flashkernels.bench.reporting import report

        for parquet in results.files(arguments.run):
            report.write(parquet)
            print(f"Wrote {parquet.parent / 'figures' / parquet.stem}.pdf, .png and its tables")
    elif arguments.command == "claims":
        from flashkernels.bench.reporting import claims

        if arguments.write:
            claims.write(arguments.run)
        else:
            claims.show(arguments.run, arguments.all, arguments.study)
    elif arguments.command == "compare":
        from flashkernels.bench.reporting import compare

        found = compare.show(arguments.A, arguments.B, arguments.threshold, arguments.all)
        return int(arguments.fail_on_regression and not compare.passes(found, arguments.threshold))
    else:
        from flashkernels.bench.reporting import paper

        paper.build(arguments.run)
    return 0


def main_of_a_job(words: Sequence[str], fingerprints: Mapping[bytes, str]) -> int:
    """In a forked process, whose collections need not walk what its server has imported."""
    provenance.KNOWN.update(fingerprints)
    gc.freeze()
    return main(words)


def main(words: Sequence[str]) -> int:
    arguments = _parser().parse_args(words)
    try:
        return _carry_out(arguments)
    except StudyError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as after `| head`
        return 0
