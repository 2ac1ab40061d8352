"""What the ranks of a `torch.distributed` group do together. Every function here is collective."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

Group = Any  # a ProcessGroup, which not every build of torch has
_Result = TypeVar("_Result")


def together(
    group: Group, step: Callable[[], tuple[_Result, Mapping[str, object]]]
) -> tuple[_Result, list[Any]]:
    """Take a local step, which gives a result and some facts. Returns it, and every rank's facts.

    If the step fails on any rank, every rank raises, so none is left waiting in a later collective.
    """
    if not (dist.is_available() and isinstance(group, dist.ProcessGroup)):
        raise ValueError(
            f"group must be a process group of this rank's, such as dist.group.WORLD, not {group!r}"
        )
    reports: list[Any] = [None] * group.size()
    try:
        result, facts = step()
    except Exception as error:
        kinds = (kind for kind in (ValueError, NotImplementedError) if isinstance(error, kind))
        dist.all_gather_object(reports, (next(kinds, RuntimeError), str(error)), group)
        raise
    dist.all_gather_object(reports, dict(facts), group)
    for rank, report in enumerate(reports):
        if not isinstance(report, dict):
            raise report[0](f"on rank {rank}: {report[1]}")
    return result, reports


def agreed(reports: list[Any], *names: str) -> list[Any]:
    """These facts, which must be the same on all ranks that state them. None if none does."""
    found = []
    for name in names:
        stated = [(rank, facts[name]) for rank, facts in enumerate(reports) if name in facts]
        for rank, value in stated:
            if value != stated[0][1]:
                raise ValueError(
                    f"every rank must have the same {name}, but ranks "
                    f"{stated[0][0]} and {rank} differ"
                )
        found.append(stated[0][1] if stated else None)
    return found


def digest(values: Tensor) -> str:
    """For `agreed`."""
    data = values.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
    return f"{values.dtype} {tuple(values.shape)} {hashlib.sha256(data.data).hexdigest()}"


def reduced(group: Group, values: Tensor, operation: str) -> Tensor:
    """The "SUM" or the "MAX" over the ranks."""
    sent = values.to(_wire(group), copy=True, memory_format=torch.contiguous_format)
    dist.all_reduce(sent, getattr(dist.ReduceOp, operation), group)
    return sent.to(values.device)


def gathered(group: Group, values: Tensor) -> list[Tensor]:
    """Each rank's tensor of this shape."""
    sent = values.to(_wire(group)).contiguous()
    parts = [torch.empty_like(sent) for _ in range(group.size())]
    dist.all_gather(parts, sent, group)
    return [part.to(values.device) for part in parts]


def broadcast(group: Group, rank: int, own: Tensor, rows: int) -> Tensor:
    """That rank's tensor, which has `rows` rows and is otherwise like our `own`."""
    sent = own if rank == group.rank() else own.new_empty(rows, *own.shape[1:])
    sent = sent.to(_wire(group)).contiguous()
    as_bytes = sent.view(-1).view(torch.uint8)  # since not every type can be sent
    dist.broadcast(as_bytes, dist.get_global_rank(group, rank), group)
    return sent.to(own.device)


def _wire(group: Group) -> torch.device:
    """The current GPU, unless the group can send from the host."""
    name = dist.get_backend(group)
    is_nccl = "nccl" in name or (name == "undefined" and torch.cuda.is_available())
    return torch.device("cuda" if is_nccl and "gloo" not in name else "cpu")
