"""An index whose points are spread over the ranks of a process group."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from flashkernels._runtime import groups
from flashkernels._runtime.groups import Group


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
