"""An order of points in which neighbours lie close together."""

import torch
from torch import Tensor

from flashkernels._runtime.arrays import running_sums


def bisected(points: Tensor, size: int, leaf: int) -> Tensor:
    """The rows in groups, (groups, size): cut each set in two across its longest axis, and repeat.

    The cuts go on within each group, down to `leaf` rows. That must divide `size`, and `size` the
    number of rows.
    """
    device = points.device
    order, leaves = torch.arange(len(points), device=device), len(points) // leaf
    index = torch.arange(leaves, device=device)
    low, high = torch.zeros_like(index), torch.full_like(index, leaves)  # each leaf's set

    def over_set(values: Tensor) -> Tensor:
        sums = torch.nn.functional.pad(running_sums(values, 0), (0, 0, 1, 0))
        return ((sums[high] - sums[low]) / (high - low)[:, None]).float()[:, None]

    while int((high - low).max()) > 1:
        x = points[order].view(leaves, leaf, -1)
        x = x - over_set(x.mean(1))
        axis = x[low, :1] - x[high - 1, -1:]
        for _ in range(4):  # the power method
            axis = over_set(((x * axis).sum(2, keepdim=True) * x).sum(1))
            axis = axis / (axis.norm(dim=2, keepdim=True) + 1e-30)
        along = (x * axis).sum(2).double().atan()  # under 2 in size, so sets stay apart below
        order = order[(along + 4 * low[:, None]).flatten().argsort(stable=True)]
        grain = torch.where(high - low > size // leaf, size // leaf, 1)
        middle = low + (high - low) // grain // 2 * grain
        low, high = low.where(index < middle, middle), middle.where(index < middle, high)
    return order.view(-1, size)
