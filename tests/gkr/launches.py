"""Launches that `tests.compile_only` compiles."""

import torch

from flashkernels import gkr


def launch_all(n, m):
    """Aligned and odd heights, in both fields, with one point and a batch."""
    variables = (4 * n).bit_length() + m % 3
    for field, height in [(gkr.KOALABEAR, 4 * n), (gkr.BABYBEAR, 2 * n + 1)]:
        table = torch.ones(1 + m % 5, height, dtype=torch.int32)
        trace = gkr.JaggedTrace.from_tables({}, {"table": table}, field)
        points = torch.ones(2 + m % 7, variables, 4, dtype=torch.int32)
        gkr.evaluate_columns(trace, points)
        gkr.evaluate_columns(trace, points[1])
        gkr.evaluate_columns(trace, points[1], method="fold")
        gkr.eq_table(points, field)
