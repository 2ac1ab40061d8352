"""Points and queries for a search, in float32. Only in a cloud are the queries points."""

from functools import cache

import torch
from torch import Tensor

from experiments.data import workloads
from experiments.data.outliers import mnist
from flashkernels.bench import StudyError

WIDTHS = {"patches": 768, "mnist": 784}  # of the real data
CLOUDS = ("uniform", "towns")
_CENTRES, _SIDE = 1000, 16


def load(name: str, n: int, m: int, d: int, seed: int, device: torch.device) -> list[Tensor]:
    """Clusters are unit vectors about 1,000 centres. The other two hold pixels, from 0 to 255.

    Real points keep their order, in which neighbouring patches are nearly the same.
    """
    generator = torch.Generator(device).manual_seed(seed)
    if name == "clusters":
        centres = torch.randn(_CENTRES, d, generator=generator, device=device)
        rows = centres[torch.randint(_CENTRES, (n + m,), generator=generator, device=device)]
        rows += torch.randn(n + m, d, generator=generator, device=device)
        return list(rows.div_(rows.norm(dim=1, keepdim=True)).split([n, m]))
    rows = _patches(device) if name == "patches" else torch.tensor(mnist()[:, :-1], device=device)
    if n + m > len(rows):
        raise StudyError(
            f"{name} has {len(rows):,} rows, too few for {n:,} points and {m:,} queries"
        )
    chosen = torch.randperm(len(rows), generator=generator, device=device)
    return [rows[chosen[:n].sort().values].float(), rows[chosen[n : n + m]].float()]


def cloud(name: str, n: int, d: int, seed: int, device: torch.device) -> Tensor:
    """Uniform points, or those of a workload, which get a small height in any further axes."""
    points = torch.rand(n, d, generator=torch.Generator(device).manual_seed(seed), device=device)
    if name != "uniform":
        given = workloads.load(name, n, d, seed, device)
        points[:, : given.shape[1]] = given
    return points


@cache
def _patches(device: torch.device) -> Tensor:
    """Every square of 16 x 16 pixels in four of scikit-image's colour photographs."""
    from skimage import data

    images = (data.astronaut(), data.coffee(), data.chelsea(), data.rocket())
    windows = (
        torch.tensor(x, device=device).unfold(0, _SIDE, 1).unfold(1, _SIDE, 1) for x in images
    )
    return torch.cat([window.reshape(-1, WIDTHS["patches"]) for window in windows])
