"""An index whose points are spread over the ranks of a process group."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from flashkernels._runtime import groups
from flashkernels._runtime.groups import Group
from flashkernels.neighbors._radius import offsets_of, require_room

_BYTES_PER_JOINED_PAIR = 96  # of every rank's lists, while they are sorted


class Shards:
    """The indices of this rank's points among all. Each `add` numbers them rank by rank."""

    def __init__(self, group: Group) -> None:
        self.group, self.total = group, 0
        self._indices = torch.zeros(0, dtype=torch.int64, device="cpu")

    def count(self, reports: list[Any]) -> None:
        """Number the points that every rank has just added."""
        counts, rank = [facts["points"] for facts in reports], self.group.rank()
        new = self.total + sum(counts[:rank]) + torch.arange(counts[rank], device="cpu")
        self._indices = torch.cat([self._indices, new.to(self._indices.device)])
        self.total += sum(counts)

    def merged(
        self, values: Tensor, places: Tensor, k: int, is_distance: bool
    ) -> tuple[Tensor, Tensor]:
        """The k best of every rank's best, which may be fewer. Ties go to the lower index."""
        self._indices, room = self._indices.to(places.device), (0, k - values.shape[1])
        costs = pad(values if is_distance else -values, room, value=math.inf)
        indices = pad(self._indices[places], room, value=self.total)
        costs, indices = (torch.cat(groups.gathered(self.group, x), 1) for x in (costs, indices))
        indices, by_index = indices.sort(1)
        costs, order = costs.gather(1, by_index).sort(dim=1, stable=True)
        return costs[:, :k] * (1 if is_distance else -1), indices.gather(1, order[:, :k])

    def joined(
        self, offsets: Tensor, values: Tensor, places: Tensor, sizes: list[int], is_distance: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Every rank's points within a radius, best first. `sizes` says how many each rank has."""
        m, most, device = len(offsets) - 1, max(*sizes, 1), places.device

        def check_room() -> tuple[None, dict[str, object]]:
            require_room(most * len(sizes), _BYTES_PER_JOINED_PAIR, device)
            return None, {}

        def of_all(own: Tensor) -> Tensor:
            parts = groups.gathered(self.group, pad(own, (0, most - len(own))))
            return torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)])

        groups.together(self.group, check_room)  # since ranks may differ in their memory
        rows = torch.arange(m, device=device).repeat_interleave(offsets.diff())
        rows, values, indices = map(of_all, (rows, values, self._indices.to(device)[places]))
        order = indices.argsort()
        for key in (values if is_distance else -values, rows):
            order = order[key[order].argsort(stable=True)]
        return offsets_of(torch.bincount(rows, minlength=m)), values[order], indices[order]
