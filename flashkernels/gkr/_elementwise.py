"""The shapes and checks of a field's elementwise operations."""

from typing import Protocol

import torch
from torch import Tensor

from flashkernels._runtime.arrays import Array
from flashkernels._runtime.devices import back_end, compute_device, home_device, require_memory
from flashkernels.gkr._inputs import integers, require_elements


class Modulus(Protocol):
    @property
    def p(self) -> int: ...


def apply(operation: str, field: Modulus, base: bool, **given: Array) -> Tensor:
    """The result of "add", "subtract" or "multiply" on `a` and `b`, or of "inverse" on `a`."""
    named = {name: integers(name, value) for name, value in given.items()}
    # A single number is at home anywhere, as it is in torch. Arrays alone stay on the CPU.
    tensors = {name: x for name, x in given.items() if isinstance(x, Tensor)}
    placed = {name: x for name, x in tensors.items() if x.ndim}
    home = home_device(None, **(placed or tensors or named))
    operands = [_with_coefficients(name, x, base) for name, x in named.items()]
    shape = _broadcast(operands, named)
    count = shape.numel()
    require_memory("the result", 4 * count, home)

    place = compute_device(home)
    out = torch.empty(shape, dtype=torch.int32, device=place)
    # The kernels check what they read. They would miss the top of an int64, and an unused operand.
    if unseen := {name: x for name, x in named.items() if x.dtype == torch.int64 or not count}:
        require_elements(unseen, field.p)
    if count:
        rows = [_rows(x.to(place, torch.int32), shape) for x in operands]
        run = back_end("gkr", place).elementwise
        if not run(operation, rows[0], rows[-1], _rows(out, shape), field):
            require_elements(named, field.p)
            index = (operands[0] == 0).all(-1).nonzero()[0].tolist()
            raise ValueError(f"a is zero{f' at index {index}' * bool(index)}, and has no inverse")
    is_bare = base or not any(x.ndim for x in named.values())
    return (out[..., 0] if is_bare else out).to(home)


def _with_coefficients(name: str, x: Tensor, base: bool) -> Tensor:
    if base or not x.ndim:
        return x[..., None]
    if x.shape[-1] not in (1, 4):
        raise ValueError(
            f"{name} must have shape (..., 4) in the extension or (..., 1) in the base field, "
            f"not {tuple(x.shape)}. If every entry is an element of the base field, pass base=True"
        )
    return x


def _broadcast(operands: list[Tensor], named: dict[str, Tensor]) -> torch.Size:
    if (shape := operands[0].shape) == operands[-1].shape:
        return shape
    try:
        return torch.broadcast_tensors(*operands)[0].shape
    except RuntimeError:
        shapes = " and ".join(str(tuple(x.shape)) for x in named.values())
        raise ValueError(f"a and b do not broadcast: their shapes are {shapes}") from None


def _rows(x: Tensor, shape: torch.Size) -> Tensor:
    """One row, or one for each result, on the 16-byte boundary that a GPU's wide loads need."""
    width = x.shape[-1]
    if x.shape != shape and x.numel() != width:
        x = x.expand(*shape[:-1], width)
    rows = x.contiguous() if x.ndim == 2 else x.contiguous().view(-1, width)
    return rows.clone() if rows.data_ptr() % 16 else rows
