"""Figures, tables, claims and the paper, from the parquet files of a run."""

import argparse
import signal
import sys
from pathlib import Path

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
    claims.add_argument("--write", action="store_true", help="write tables/claims.* instead")
    compare = command("compare", "Say what is faster or slower in B than in A.")
    for name in ("A", "B"):
        compare.add_argument(name, type=_run, help=_RUN)
    compare.add_argument(
        "--threshold", type=_share, default=0.1, help="the least change that counts (default: 0.1)"
    )
    compare.add_argument("--all", action="store_true", help="list every point, changed or not")
    compare.add_argument(
        "--fail-on-regression",
        action="store_true",
        help="exit with 1 if one of our methods is slower, or no longer runs",
    )
    command("paper", "Typeset paper.pdf from a run's tables.").add_argument("run", type=_run)
    command("docs", "Refresh the measured parts of the docs from the committed runs.")
    return parser


def _run(name: str) -> Path:
    for path in (Path(name), Path("results", name)):
        if path.is_file() or any(path.glob("*.parquet")):
            return path
    below = [*Path().glob("results/*/*.parquet"), *Path(name).glob("results/*/*.parquet")]
    runs = ", ".join(sorted({str(path.parent) for path in below}))
    hint = f". These runs have some: {runs}" if runs else ""
    raise argparse.ArgumentTypeError(f"there are no results in {name}{hint}")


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
        from plots import report, results

        for parquet in results.files(arguments.run):
            report.write(parquet)
            print(f"Wrote {parquet.parent / 'figures' / parquet.stem}.pdf, .png and its tables")
    elif arguments.command == "claims":
        from plots import claims

        if arguments.write:
            claims.write(arguments.run)
        else:
            claims.show(arguments.run, arguments.all)
    elif arguments.command == "compare":
        from plots import compare

        regressions = compare.show(arguments.A, arguments.B, arguments.threshold, arguments.all)
        return int(arguments.fail_on_regression and regressions > 0)
    elif arguments.command == "paper":
        from plots import paper

        paper.build(arguments.run)
    else:
        from plots import docs, files

        for path, text in docs.refreshed().items():
            files.write(path, text)
    return 0


def main() -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `| head` ends it quietly
    arguments = _parser().parse_args()
    from experiments.harness.study import StudyError
    from plots.results import ResultsError

    try:
        return _carry_out(arguments)
    except (ResultsError, StudyError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
