"""The kernel and its baseline, on n points against n others."""

from dataclasses import dataclass

import baseline
import kernel
import torch

from flashkernels.bench import Case, Challenge, Method

DIMENSIONS = 32
# The kernel's contract, as a share of the largest result. A larger error fails the run.
TOLERANCE = 1e-5


@dataclass
class Point:
    """A field for each axis in conf/study/distances.yaml."""

    n: int


def case(point: Point, seed: int, device: torch.device) -> Case:
    generator = torch.Generator().manual_seed(seed)
    x, y = torch.randn(2, point.n, DIMENSIONS, generator=generator).to(device)
    expected = torch.cdist(x.double(), y.double()).square()
    allowed = TOLERANCE * float(expected.abs().max())

    def errors(distances: torch.Tensor) -> dict[str, float]:
        worst = float((distances - expected).abs().max())
        return {"error_max": worst, "error_contract": worst / allowed}

    return Case(
        methods=[
            Method("product", lambda: kernel.squared_distances(x, y), ours=True),
            Method("differences", lambda: baseline.squared_distances(x, y)),
        ],
        assess=lambda name, distances: errors(distances),
        operations=3 * DIMENSIONS * point.n**2,
        bytes=x.nbytes + y.nbytes + 4 * point.n**2,
        challenge=Challenge((x, y), errors, shape=(point.n, point.n)),  # for add=[FILE.py:FUNCTION]
    )
