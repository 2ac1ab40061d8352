"""Products in the quartic extension, beside int64 torch and a sum that moves the same bytes."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from experiments.studies._gkr import OURS
from flashkernels import gkr
from flashkernels.bench import Case, Challenge, Columns, Method

TRAFFIC = "memory traffic"
_CHECKED = 2048  # products, evenly spaced from the first to the last
_BLOCK = 1 << 14  # rows, whose int64 terms fit in a CPU's cache


@dataclass
class Point:
    log_elements: int

    def __post_init__(self) -> None:
        if not 0 <= self.log_elements <= 30:
            raise ValueError("log_elements must be from 0 to 30")


@dataclass(frozen=True)
class Task:
    """The products of the rows of `a` and `b`, which are (n, 4)."""

    a: Tensor
    b: Tensor
    field: gkr.Field


def case(point: Point, seed: int, device: torch.device) -> Case:
    n, field = 1 << point.log_elements, gkr.KOALABEAR
    generator = torch.Generator(device).manual_seed(seed)
    a, b = torch.randint(field.p, (2, n, 4), generator=generator, dtype=torch.int32, device=device)
    rows = torch.linspace(0, n - 1, min(n, _CHECKED), dtype=torch.float64).long()
    factors = zip(a[rows].tolist(), b[rows].tolist(), strict=True)
    exact = torch.tensor([in_integers(x, y, field) for x, y in factors])

    def errors(products: Tensor) -> Columns:
        share = float((products[rows].cpu() != exact).any(1).double().mean())
        return {"error_share": share, "error_contract": torch.inf if share else 0.0}

    methods = [
        Method(OURS, partial(field.multiply, a, b), ours=True),
        Method("torch int64", partial(in_torch, a, b, field), warms_up=False),
        Method(TRAFFIC, partial(torch.add, a, b), warms_up=False),
    ]
    if device.type == "cpu":
        blocked = partial(in_blocks, a, b, field)
        methods.append(Method("torch int64, in blocks", blocked, warms_up=False))
    return Case(
        methods,
        lambda name, output: {} if name == TRAFFIC else errors(output),
        operations=32 * n,  # 16 products and sums
        bytes=3 * 16 * n,
        challenge=Challenge(Task(a, b, field), errors, (n, 4)),
    )


def in_integers(a: list[int], b: list[int], field: gkr.Field) -> list[int]:
    terms = [sum(a[i] * b[k - i] for i in range(4) if 0 <= k - i < 4) for k in range(8)]
    return [(terms[k] + field.w * terms[k + 4]) % field.p for k in range(4)]


def in_torch(a: Tensor, b: Tensor, field: gkr.Field) -> Tensor:
    """The sum over k of a's coefficient k times X^k b."""
    left, right = a.long(), b.long()
    total = left[:, :1] * right % field.p
    for k in range(1, 4):
        right = torch.cat([right[:, 3:] * field.w % field.p, right[:, :3]], 1)
        total = total.addcmul_(left[:, k, None], right).remainder_(field.p)
    return total.int()


def in_blocks(a: Tensor, b: Tensor, field: gkr.Field) -> Tensor:
    blocks = zip(a.split(_BLOCK), b.split(_BLOCK), strict=True)
    return torch.cat([in_torch(x, y, field) for x, y in blocks])
