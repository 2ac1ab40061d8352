"""The CPU back end."""

from flashkernels._pairs.sums.cpu import cumulative, grid
from flashkernels._pairs.sums.cpu.differences import rounding, sweep

__all__ = ["cumulative", "grid", "rounding", "sweep"]
