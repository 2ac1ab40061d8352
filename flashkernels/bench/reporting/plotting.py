"""`flashkernels plot`."""

from collections.abc import Sequence
from pathlib import Path

from flashkernels.bench import records, results
from flashkernels.bench.reporting import commands, report


def main(words: Sequence[str]) -> int:
    parser = commands.Parser(
        "flashkernels plot",
        description="Write figures/ and tables/ beside a run's results, or draw several runs "
        "together, with one figure and one table for each study.",
    )
    parser.add_argument(
        "runs",
        metavar="RUN",
        nargs="+",
        type=commands.run_path,
        help=f"{commands.RUN}, or one parquet file",
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        help="for several runs: where their figures and tables go (default: results/A+B/)",
    )
    arguments = parser.parse_args(words)
    # Snakemake plots each study's file in a job of its own, which needs neither of these imports.
    if len(arguments.runs) > 1:
        from flashkernels.bench.reporting import several_runs

        several_runs.write(arguments.runs, arguments.out)
        return 0
    if arguments.out:
        parser.error("--out is for several runs. One run's figures go beside its results")
    (run,) = arguments.runs
    for parquet in results.files(run):
        report.write(parquet)
        print(f"Wrote {parquet.parent / 'figures' / parquet.stem}.pdf, .png and its tables")
    folder = run.parent if run.is_file() else run
    if run.name != records.HISTORY and (run.is_dir() or (folder / "tables/numbers.tex").exists()):
        from flashkernels.bench.reporting import numbers

        numbers.write(folder)
        print(f"Wrote {folder / 'tables' / 'numbers.tex'}, and the tables of claims and of losses")
    return 0
