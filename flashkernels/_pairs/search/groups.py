"""Groups of similar points, and the bound by which a search skips whole groups.

The angle acos |<a, b>| between unit vectors obeys the triangle inequality, for real and for complex
vectors. Each group has a centre. A query's *reach* is its angle to some centre, plus the angle
around that centre which holds k points: its k best points all lie within the reach. A group whose
centre is farther from the query than the reach plus the group's radius holds none of them.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from flashkernels._pairs.halves import FLOAT64_ROUNDOFF
from flashkernels._pairs.search.cells import from_columns
from flashkernels._pairs.spatial_sort import bisected

TILE = 128  # a group is a whole number of tiles of this many points
# Added to the screen's error bound, for the float32 arithmetic of the test itself. It also leaves a
# skipped point more than 1e-12 behind, so that it could not have won a tie.
SLACK = 16 * 2.0**-24

_SKETCH = 32  # wider points are grouped by this many random mixtures of their columns
_PROBES = 256
_BLOCK_ENTRIES = 1 << 22


class Groups(NamedTuple):
    """Angles are upper bounds, at most a right angle, and are held as a cosine and a sine."""

    members: Tensor  # (groups, size): the points' indices, similar ones together, or -1 for none
    centres: Tensor  # (groups, width): unit points
    radii: Tensor  # (groups, 2)
    cores: Tensor  # (groups, 2): the angle around the centre that holds k points


def group(unit: Tensor, is_complex: bool, count: int, k: int) -> Groups:
    """At most `count` groups of equal size, from the (n, width) unit points."""
    points, n = from_columns(unit, is_complex), len(unit)
    size = TILE * -(-n // (TILE * count))
    spare = -n % size
    # Copies of some points fill the spare places.
    copied = torch.arange(spare, device=unit.device) * n // max(spare, 1)
    sources = torch.cat([torch.arange(n, device=unit.device), copied])
    places = bisected(_sketch(points)[sources], size, leaf=TILE // 8)
    blocks = places.split(max(1, _BLOCK_ENTRIES // (size * unit.shape[1])))
    measured = [_measured(points[sources[block]], block < n, k) for block in blocks]
    middles, radii, cores = (torch.cat(field) for field in zip(*measured, strict=True))
    centres = unit[sources[places.gather(1, middles[:, None])[:, 0]]]
    angles = (_angle(cosines, unit.shape[1]) for cosines in (radii, cores))
    return Groups(places.where(places < n, -1), centres, *angles)


def needed_share(groups: Groups, unit: Tensor, is_complex: bool) -> float:
    """The share of groups that a query needs if it is a point: the best that can be hoped for."""
    probes = from_columns(unit[:: len(unit) // _PROBES + 1], is_complex)
    angles = (probes @ from_columns(groups.centres, is_complex).mH).abs().clamp(max=1).acos()
    nearest, home = angles.min(1, keepdim=True)
    reach = nearest + groups.cores[home, 0].acos()
    return float((angles <= reach + groups.radii[:, 0].acos()).double().mean())


def _sketch(points: Tensor) -> Tensor:
    """Real rows that lie close together if their points do, whatever their signs or phases."""
    sample = points[:: len(points) // _PROBES + 1]
    leading = sample[0]
    for _ in range(8):
        leading = (sample.conj() @ leading) @ sample
        leading = leading / leading.norm()
    phases = (points @ leading.conj()).sgn().conj()[:, None]
    if points.shape[1] > _SKETCH:
        generator = torch.Generator().manual_seed(0)
        mixtures = torch.randn(points.shape[1], _SKETCH, generator=generator, device="cpu")
        points = points @ mixtures.to(points)
    aligned = points * phases.where(phases != 0, 1)
    return (torch.view_as_real(aligned).flatten(1) if aligned.is_complex() else aligned).float()


def _measured(points: Tensor, present: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """For (groups, size, t) points: a central one, and the cosines of its radius and core."""
    rows = torch.arange(len(points), device=points.device)

    def products(direction: Tensor) -> Tensor:
        return (points @ direction.conj()[:, :, None])[:, :, 0]

    # Stepping ever less towards the farthest point nears the middle of the smallest enclosing cap.
    middle = points[:, 0]
    for step in range(2, 18):
        found = products(middle)
        far = found.abs().argmin(1)
        middle = middle.lerp(points[rows, far] * found[rows, far, None].sgn().conj(), 1 / step)
    central = products(middle).abs().argmax(1)
    cosines = products(points[rows, central]).abs()
    nearest = cosines.where(present, 0).sort(1, descending=True).values
    core = nearest[:, k - 1] if k <= nearest.shape[1] else torch.zeros_like(nearest[:, 0])
    return central, cosines.amin(1), core


def _angle(cosine: Tensor, width: int) -> Tensor:
    """Rounding can make a small angle's cosine 1, so the most that it can add comes off first."""
    rounding = 1e-11 + 3 * width * FLOAT64_ROUNDOFF  # of the sum, and of the points' lengths
    cosine = (cosine - rounding).clamp(0, 1 - rounding)
    return torch.stack([cosine, ((1 - cosine) * (1 + cosine)).sqrt()], 1)
