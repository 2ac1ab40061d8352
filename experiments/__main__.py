"""Run a study: `python -m experiments study=kde_runtime`. EXPERIMENTS.md lists the options."""

import sys
from pathlib import Path

from flashkernels.bench.measuring.command import main
from flashkernels.bench.project import Project

if __name__ == "__main__":
    main(sys.argv[1:], Project(Path(__file__).resolve().parents[1]))
