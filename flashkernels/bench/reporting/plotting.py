"""`flashkernels plot`."""

import argparse
from collections.abc import Sequence

from flashkernels.bench import results
from flashkernels.bench.reporting import commands, report


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "flashkernels plot", description="Write figures/ and tables/ beside the results."
    )
    parser.add_argument("run", type=commands.run_path, help=f"{commands.RUN}, or one parquet file")
    for parquet in results.files(parser.parse_args(words).run):
        report.write(parquet)
        print(f"Wrote {parquet.parent / 'figures' / parquet.stem}.pdf, .png and its tables")
    return 0
