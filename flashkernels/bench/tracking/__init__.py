"""`flashkernels track`: a project's studies, measured at each of its commits."""

from flashkernels.bench.tracking.command import main

__all__ = ["main"]
