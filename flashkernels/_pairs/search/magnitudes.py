"""The shortlist search in the place of the cell search, for the largest |<point, query>|."""

import torch
from torch import Tensor

from flashkernels._pairs.search.cells import COMPLEX, MIXED, UnitPoints, pairing, real_columns
from flashkernels._pairs.search.metrics import MAGNITUDE
from flashkernels._pairs.search.point_set import PointSet


class MagnitudeSearch:
    name = "shortlist"

    def __init__(self, points: UnitPoints, k: int) -> None:
        self._points, self.work = points, points.n * points.width
        self._point_set = PointSet(MAGNITUDE, points.unit.device).extended(points.unit)
        # Half as much again leaves room for the screen, and for the long shortlists.
        self.scratch_bytes = self._point_set.bytes_per_query(k) * 3 // 2 + 48 * points.width

    def __call__(self, queries: Tensor, indices: Tensor) -> None:
        parts, k = self._parts(queries), indices.shape[1]
        largest = torch.linalg.vector_norm(parts, torch.inf, dim=(1, 2), keepdim=True)
        if parts.dtype == torch.float64:  # which may be past the limits of a length
            parts = parts / largest
        has_direction = ((largest > 0) & (largest < torch.inf)).flatten()
        if has_direction.all():
            indices.copy_(self._point_set.best(parts, k)[1])
            return
        indices.copy_(torch.where(largest[:, 0] == 0, torch.arange(k, device=indices.device), -1))
        if has_direction.any():
            indices[has_direction] = self._point_set.best(parts[has_direction], k)[1]

    def _parts(self, queries: Tensor) -> Tensor:
        """(m, parts, width), as `cells.py` defines them."""
        kind = pairing(self._points, queries)
        if kind == MIXED:
            return torch.view_as_real(queries).mT.contiguous()
        if kind == COMPLEX:
            turned = torch.complex(queries.imag, -queries.real)
            return real_columns(torch.stack([queries, turned], 1))
        return queries[:, None]
