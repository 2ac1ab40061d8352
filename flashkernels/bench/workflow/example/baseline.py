"""What the kernel has to beat."""

from torch import Tensor


def squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """|x_i - y_j|^2 for every pair, from all of the differences."""
    return (x[:, None] - y).square_().sum(2)
