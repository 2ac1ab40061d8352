"""Build a study's figure and tables, a run's paper, or the measured parts of the docs."""

import argparse
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser("python -m plots", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    study = commands.add_parser("study", help="write figures/ and tables/ beside a parquet file")
    study.add_argument("parquet", type=Path)
    study.add_argument("--digest", help="mark the results as stale unless they have this digest")
    commands.add_parser("paper", help="write paper.pdf in a run").add_argument("run", type=Path)
    commands.add_parser(
        "docs", help="refresh README.md and docs/results.md from the committed runs"
    )
    arguments = parser.parse_args()

    if arguments.command == "study":
        from plots import report

        if not arguments.parquet.is_file():
            parser.error(f"{arguments.parquet} is not a file")
        report.write(arguments.parquet, arguments.digest)
        print(f"The figure and tables are in {arguments.parquet.parent}/figures and /tables")
    elif arguments.command == "paper":
        from plots import paper

        paper.build(arguments.run)
    else:
        from plots import docs

        for path, text in docs.refreshed().items():
            path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
