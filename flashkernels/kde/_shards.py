"""KDE of samples that are spread over the ranks of a process group.

A density is the mean of the shards' densities, weighted by their masses. For that the ranks send
only sums. In debiasing every sample is a query, so the shards themselves go round, one at a time.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flashkernels._pairs.sums.problem import Mean, Problem, Purpose
from flashkernels._runtime import groups
from flashkernels._runtime.arrays import Array, real_tensor, require_finite
from flashkernels._runtime.columns import column_names
from flashkernels._runtime.devices import compute_device
from flashkernels._runtime.groups import Group
from flashkernels._runtime.integers import remainders
from flashkernels.kde import _centres, _offsets
from flashkernels.kde._autograd import operators
from flashkernels.kde._bandwidth.forms import Bandwidth, Frame, frame_of
from flashkernels.kde._inputs import SUBTRACT, Inputs, checked_weights


class Shard(NamedTuple):
    """This rank's samples. It may have none, or none with weight."""

    data: Tensor
    weights: Tensor | None
    log_mass: float
    column_names: Any
    given: Array  # what `data` was read from

    @staticmethod
    def of(data: Array, weights: Array | None, **bandwidths: Bandwidth | None) -> "Shard":
        for name, value in bandwidths.items():
            if isinstance(value, str):
                raise ValueError(f"with group, {name} must be given as numbers, and not as a rule")
        if operators.is_recorded(data, weights, *bandwidths.values()):
            raise NotImplementedError(f"group has no gradients: {operators.REMEDY}")
        x, names = real_tensor("data", data), column_names(data)
        if x.ndim not in (1, 2):
            raise ValueError(
                f"with group, data must have shape (n, d) or (n,), not {tuple(x.shape)}"
            )
        require_finite("data", x)
        if weights is None:
            return Shard(x, None, math.log(len(x)) if len(x) else -math.inf, names, data)
        w = real_tensor("weights", weights).to(x.device)
        if w.shape == (len(x),) and not w.any():
            return Shard(x, w, -math.inf, names, data)
        log_mass = float(checked_weights("weights", w, len(x)).log().logsumexp(0))
        return Shard(x, w, log_mass, names, data)

    def facts(self, options: dict[str, Any]) -> dict[str, Any]:
        """For `groups.agreed`. A shard without samples says nothing of their form."""
        plain = {name: _plain(value) for name, value in options.items()}
        form = {
            "type and columns of data": (self.data.dtype, self.data.shape[1:], self.column_names),
            "use of weights": self.weights is not None,
        }
        return (
            plain
            | {"rows": len(self.data), "log_mass": self.log_mass}
            | (form if len(self.data) else {})
        )


def _plain(option: Any) -> Any:
    if isinstance(option, list | tuple):
        return [_plain(x) for x in option]
    return option.tolist() if hasattr(option, "tolist") else option


def _agreed(reports: list[Any], options: dict[str, Any]) -> tuple[Any, bool, float]:
    """The samples' type and columns, whether they have weights, and the log of their whole mass."""
    form, is_weighted, *_ = groups.agreed(
        reports, "type and columns of data", "use of weights", *options
    )
    masses = torch.tensor([x["log_mass"] for x in reports], dtype=torch.float64, device="cpu")
    if masses.max() == -math.inf:
        raise ValueError("data is empty, or has no weight, on every rank")
    return form, is_weighted, float(masses.logsumexp(0))


def signed_log(
    group: Group,
    start: Callable[[], tuple[Shard, Tensor]],
    local: Callable[[], tuple[Tensor, Tensor | None]],
    options: dict[str, Any],
) -> tuple[Tensor, Tensor, torch.dtype, int]:
    """The log of each density's size, its sign, and the samples' type and number.

    `start` gives the shard and the queries, on the device of the result. `local` gives this rank's
    own densities. Every rank must have the same `options`.
    """

    def step() -> tuple[tuple[Tensor, Tensor], dict[str, Any]]:
        shard, queries = start()
        size = torch.full(
            (len(queries),), -math.inf, dtype=torch.float64, device=compute_device(queries.device)
        )
        size, sign = local() if shard.log_mass > -math.inf else (size, None)
        found = size + shard.log_mass, torch.ones_like(size) if sign is None else sign
        return found, shard.facts(options) | {"queries": groups.digest(queries)}

    (size, sign), reports = groups.together(group, step)
    (dtype, *_), _, log_mass = _agreed(reports, options | {"queries": None})
    top = groups.reduced(group, size, "MAX").nan_to_num(neginf=0)
    total = groups.reduced(group, sign * (size - top).exp(), "SUM")
    return top + total.abs().log() - log_mass, total.sign(), dtype, sum(x["rows"] for x in reports)


def debias(
    group: Group,
    start: Callable[[], tuple[Shard, torch.device]],
    read: Callable[[Tensor, Tensor, Tensor | None], Inputs],
    options: dict[str, Any],
) -> Tensor:
    """This rank's samples, moved by the score of all. `read` takes samples, queries and weights."""

    def step() -> tuple[tuple[Shard, torch.device], dict[str, Any]]:
        shard, home = start()
        if (
            shard.data.is_floating_point()
            and (rest := remainders(shard.given, shard.data)) is not None
        ):
            rest = rest.view(len(rest), -1)  # of a table, whose floats alone go round
            widths = frame_of("bandwidth", options["bandwidth"], rest).widths
            _centres.require_resolved(_centres.largest(rest), widths, SUBTRACT)
        return (shard, home), shard.facts(options)

    (shard, home), reports = groups.together(group, step)
    (dtype, columns, _), is_weighted, _ = _agreed(reports, options)
    own = shard.data.to(compute_device(home), dtype).reshape(len(shard.data), *columns)
    own_weights = (
        own.new_zeros(0, dtype=torch.float64)
        if shard.weights is None
        else shard.weights.to(own.device).double()
    )
    mover = _Mover(options["bandwidth"], options["score_bandwidth"])

    def visit(
        samples: Tensor, weights: Tensor | None, log_mass: float
    ) -> tuple[None, dict[str, Any]]:
        mover.add(read(samples, own, weights), log_mass)
        return None, {}

    for rank, facts in enumerate(reports):
        if facts["log_mass"] > -math.inf:
            samples = groups.broadcast(group, rank, own, facts["rows"])
            weights = (
                groups.broadcast(group, rank, own_weights, facts["rows"]) if is_weighted else None
            )
            groups.together(group, partial(visit, samples, weights, facts["log_mass"]))
    return groups.together(group, lambda: (mover.moved(), {}))[0].to(home)


class _Mover:
    """The mean offset from each of this rank's samples, over the shards that have come by."""

    def __init__(self, bandwidth: Bandwidth, pilot: Bandwidth | None) -> None:
        self._bandwidths = bandwidth, pilot
        self._so_far: tuple[Inputs, Tensor, Tensor] | None = None

    def add(self, inputs: Inputs, log_mass: float) -> None:
        frame, pilot = self._frames(inputs)
        purpose = Purpose("move", _offsets.change_of(frame, pilot, inputs.data.device)[1])
        finish = Mean(torch.float64)
        sums = inputs.solve(
            Problem(
                *pilot.points(inputs),
                pilot.widths,
                inputs.weights,
                _offsets.OFFSETS,
                finish,
                purpose,
            )
        )
        log_sum, mean = (
            sums.log_sum + (log_mass - inputs.weights.log_total),
            sums.value.nan_to_num(nan=0),
        )
        if self._so_far is not None:
            _, before, earlier = self._so_far
            whole = before.logaddexp(log_sum)
            log_sum, mean = (
                whole,
                earlier.lerp(mean, (log_sum - whole).exp().nan_to_num(nan=0)[:, None]),
            )
        self._so_far = inputs, log_sum, mean

    def moved(self) -> Tensor:
        assert self._so_far is not None
        inputs, _, mean = self._so_far
        frame, pilot = self._frames(inputs)
        moved = inputs.queries + mean @ _offsets.change_of(frame, pilot, mean.device)[0]
        return inputs.deliver_moved(_offsets.finished(inputs, frame, moved), frame.widths)

    def _frames(self, inputs: Inputs) -> tuple[Frame, Frame]:
        bandwidth, pilot = self._bandwidths
        frame = frame_of("bandwidth", bandwidth, inputs.data)
        return frame, frame if pilot is None else frame_of("score_bandwidth", pilot, inputs.data)
