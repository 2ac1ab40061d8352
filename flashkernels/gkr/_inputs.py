"""Users' arrays as tensors of field elements."""

from collections.abc import Mapping

import torch
from torch import Tensor

from flashkernels._runtime.arrays import Array, real_tensor

# torch has few operations on these. Words with their top bit set become negative, and are refused.
_SIGNED = {torch.uint32: torch.int32, torch.uint64: torch.int64}


def integers(name: str, value: Array) -> Tensor:
    """`value` as int32 or int64, sharing its memory where it can."""
    tensor = real_tensor(name, value)
    if tensor.dtype in _SIGNED:
        return tensor.view(_SIGNED[tensor.dtype])
    if tensor.is_floating_point() and tensor.numel():
        raise ValueError(f"{name} must hold integers below 2^31, in an integer type")
    return tensor if tensor.dtype == torch.int64 else tensor.int()


def require_elements(named: Mapping[str, Tensor], p: int) -> None:
    """Raise a ValueError that locates a value outside [0, p)."""
    filled = {name: values for name, values in named.items() if values.numel()}
    extremes = [extreme for values in filled.values() for extreme in values.aminmax()]
    # Stacked, so that the host waits for a GPU once.
    numbers = torch.stack([x.to(extremes[0].device) for x in extremes]).tolist() if filled else []
    for (name, values), least, most in zip(
        filled.items(), numbers[::2], numbers[1::2], strict=True
    ):
        if least < 0 or most >= p:
            first = ((values < 0) | (values >= p)).flatten().byte().argmax()
            index = [int(i) for i in torch.unravel_index(first, values.shape)]
            value = int(values[tuple(index)])
            unsigned = f" ({value % (1 << 8 * values.itemsize)} if unsigned)" * (value < 0)
            where = f"{unsigned} at index {index}" if index else ""
            raise ValueError(f"{name} has {value}{where}, outside the field's 0 to {p - 1}")


def elements(name: str, value: Array, p: int) -> Tensor:
    tensor = integers(name, value)
    require_elements({name: tensor}, p)
    return tensor


def points(point: Array) -> Tensor:
    """A point (n, 4) or a batch (b, n, 4), of which only the shape and the type are checked."""
    tensor = integers("point", point)
    if tensor.ndim not in (2, 3) or tensor.shape[-1] != 4:
        raise ValueError(
            f"point must have shape (n, 4), or (b, n, 4) for a batch, not {tuple(tensor.shape)}"
        )
    return tensor
