"""Chunks that travel from host memory to a GPU and back, with the copies overlapping the work."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import cycle
from typing import TypeVar

import torch

from flashkernels.matching._atoms import Outputs

Task = TypeVar("Task")

# One chunk can be arriving while a second is matched and a third is leaving.
IN_FLIGHT = 3


def streamed(
    match: Callable[[Task], Outputs], tasks: Iterable[Task], device: torch.device
) -> Iterator[tuple[Task, Outputs]]:
    """Each task with its outputs on the host, in order. `match` must not wait for the device."""
    pending: deque[tuple[Task, Outputs, torch.cuda.Stream]] = deque()

    def oldest() -> tuple[Task, Outputs]:
        task, outputs, stream = pending.popleft()
        stream.synchronize()
        return task, outputs

    try:
        for task, stream in zip(tasks, cycle(_streams(device))):
            stream.wait_stream(torch.cuda.current_stream(device))
            with torch.cuda.stream(stream):
                outputs = Outputs(*(field.to("cpu", non_blocking=True) for field in match(task)))
            pending.append((task, outputs, stream))
            if len(pending) == IN_FLIGHT:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        for stream in _streams(device):  # after an error, nothing may go on reading the inputs
            stream.synchronize()


@cache
def _streams(device: torch.device) -> tuple[torch.cuda.Stream, ...]:
    """The same ones for every call, because torch keeps freed memory by stream."""
    return tuple(torch.cuda.Stream(device) for _ in range(IN_FLIGHT))
