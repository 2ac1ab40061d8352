"""In torch, for as many groups at a time as fit the cache."""

import torch
from torch import Tensor

from flashkernels._pairs.search.cells import from_columns
from flashkernels._pairs.search.groups import TILE, cosine_error

CELL = 16  # the smallest cell of the grouped search, down to which the points are sorted
_BLOCK_ENTRIES = 1 << 19


def measure(
    unit: Tensor, is_complex: bool, sketch: Tensor, places: Tensor, k: int
) -> tuple[Tensor, ...]:
    (n, width), size = unit.shape, places.shape[1]
    blocks = places.split(_BLOCK_ENTRIES // (size * (width + 32)) + 1)
    measured = [_measured(from_columns(unit, is_complex), sketch, block, k) for block in blocks]
    centres, radii, cores = (torch.cat(field) for field in zip(*measured, strict=True))
    return places.where(places < n, -1), unit[centres], _angle(radii, width), _angle(cores, width)


def _measured(points: Tensor, sketch: Tensor, places: Tensor, k: int) -> tuple[Tensor, ...]:
    """Each group's central point, and the cosines of its radius and core."""
    present, members = places < len(points), places.clamp(max=len(points) - 1)
    groups, step = torch.arange(len(places), device="cpu"), places.shape[1] // TILE
    candidates = _rows(sketch, places[:, ::step])
    ends = torch.cat([candidates.min(1).indices, candidates.max(1).indices], 1)
    farthest = torch.cdist(candidates[groups[:, None], ends], candidates).amax(1)
    centres = members[groups, step * farthest.where(present[:, ::step], torch.inf).argmin(1)]

    cosines = (points[centres, None].conj() @ _rows(points, members).mT)[:, 0].abs()
    nearest = cosines.where(present, 0).topk(min(k, places.shape[1])).values
    return centres, cosines.where(present, 1).amin(1), nearest[:, -1] * (k <= places.shape[1])


def _rows(table: Tensor, indices: Tensor) -> Tensor:
    """`table[indices]`, several times as fast."""
    return table.index_select(0, indices.flatten()).unflatten(0, indices.shape)


def _angle(cosine: Tensor, width: int) -> Tensor:
    cosine = (cosine.clamp(max=1) - cosine_error(width)).clamp(min=0)
    return torch.stack([cosine, ((1 - cosine) * (1 + cosine)).sqrt()], 1)
