"""The log-density as torch operators, for autograd and `torch.compile`.

All that looks at a value, the checks included, happens inside an operator, so a call traces whole.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, cast

import torch
from torch import Tensor

from flashkernels._arrays import Array, real_tensor
from flashkernels._devices import Device, home_device
from flashkernels.kde import _gradients, _rules
from flashkernels.kde._bandwidth import Bandwidth, Frame, frame_of
from flashkernels.kde._density import Estimate, problem_of, signed_log
from flashkernels.kde._gradients import Needs, Saved
from flashkernels.kde._inputs import Inputs, checked_weights, read, types_of
from flashkernels.kde._kernels import Kernel
from flashkernels.kde._problem import Precision

_P = ParamSpec("_P")
_REMEDY = "detach the arguments, or call under torch.no_grad()"
_WAITS_FOR_THE_DEVICE = (torch.Tag.cudagraph_unsafe,)


def is_recorded(*arguments: object) -> bool:
    """Whether autograd or the compiler is watching a call with these arguments."""
    return torch.compiler.is_compiling() or any(map(_needs_gradient, arguments))


def untraced(function: Callable[_P, Tensor]) -> Callable[_P, Tensor]:
    """For a function that is no operator: it refuses gradients, and breaks a compiler's graph."""

    @wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> Tensor:
        if any(map(_needs_gradient, (*args, *kwargs.values()))):
            raise NotImplementedError(f"{function.__name__} has no gradients: {_REMEDY}")
        if torch.compiler.is_compiling():
            return torch.compiler.disable(function)(*args, **kwargs)
        return function(*args, **kwargs)

    return call


def recorded_signed_log(
    data: Array,
    queries: Array,
    bandwidth: Bandwidth,
    weights: Array | None,
    precision: Precision | None,
    device: Device | None,
    estimate: Estimate,
) -> tuple[Tensor, Tensor, torch.dtype]:
    """The log of each density's size and its sign in float64, and the type to give them in."""
    home = home_device(device, data=data, queries=queries)
    x, q = tensor("data", data).to(home), tensor("queries", queries).to(home)
    w = None if weights is None else tensor("weights", weights)
    precision, dtype = types_of(x.dtype, q.dtype, precision)
    if isinstance(bandwidth, str):
        h = _select(x.detach(), None if w is None else w.detach(), bandwidth, estimate.kernel)
    elif isinstance(bandwidth, float):
        h = torch.ones((), dtype=torch.float64, device="cpu") * bandwidth  # which may stay symbolic
    else:
        h = tensor("bandwidth", bandwidth)
    needs = [_needs_gradient(argument) for argument in (x, q, h, w)]
    if any(needs) and (estimate.laplace or estimate.kernel != "gaussian"):
        raise NotImplementedError(f"gradients need kernel='gaussian' and laplace=False: {_REMEDY}")
    size, sign, *_ = _forward(x, q, h, w, precision, *estimate, needs)
    return size, sign, dtype


def tensor(name: str, value: Array) -> Tensor:
    """`value` as a tensor that keeps its history."""
    if isinstance(value, Tensor):
        return value
    if torch.compiler.is_compiling():
        exact = torch.float64 if isinstance(value, list | tuple) else None
        return torch.as_tensor(value, dtype=exact, device="cpu")
    return real_tensor(name, value)


def _needs_gradient(argument: object) -> bool:
    return isinstance(argument, Tensor) and argument.requires_grad and torch.is_grad_enabled()


def _read(
    data: Tensor, queries: Tensor, bandwidth: Tensor, weights: Tensor | None, precision: str
) -> tuple[Inputs, Frame]:
    inputs = read(data, queries, weights, cast(Precision, precision), None)
    return inputs, frame_of("bandwidth", bandwidth, inputs.data)


def _width(points: Tensor) -> int:
    return points.shape[1] if points.ndim > 1 else 1


@torch.library.custom_op("flashkernels::kde_select", mutates_args=(), tags=_WAITS_FOR_THE_DEVICE)
def _select(data: Tensor, weights: Tensor | None, rule: str, kernel: str) -> Tensor:
    inputs = read(data, data, weights, None, None)
    chosen = _rules.select("bandwidth", rule, inputs, cast(Kernel, kernel))
    return torch.as_tensor(chosen, dtype=torch.float64, device="cpu").contiguous()


@_select.register_fake
def _(data: Tensor, weights: Tensor | None, rule: str, kernel: str) -> Tensor:
    shape = (_width(data),) * 2 if rule in _rules.MATRIX_RULES else ()
    return torch.empty(shape, dtype=torch.float64, device="cpu")


@torch.library.custom_op("flashkernels::kde_forward", mutates_args=(), tags=_WAITS_FOR_THE_DEVICE)
def _forward(
    data: Tensor, queries: Tensor, bandwidth: Tensor, weights: Tensor | None,
    precision: str, kernel: str, laplace: bool, leave_one_out: bool, needs: list[bool],
) -> list[Tensor]:  # fmt: skip
    """The size and the sign and, if any gradient is needed, the fields of `Saved`."""
    inputs, frame = _read(data, queries, bandwidth, weights, precision)
    estimate = Estimate(cast(Kernel, kernel), laplace, leave_one_out)
    sign, saved = None, []
    if any(needs):
        wanted = Needs(*needs)
        problem = problem_of(inputs, frame, estimate, wanted.moment(bandwidth), torch.float64)
        saved = list(_gradients.forward(problem, inputs.precision, wanted))
        size = saved[0] - problem.log_constant
    else:
        size, sign = signed_log(inputs, frame, estimate, torch.float64, None)
    sign = torch.ones_like(size) if sign is None else sign
    return [output.to(inputs.home) for output in (size, sign, *saved)]


@_forward.register_fake
def _(
    data: Tensor, queries: Tensor, bandwidth: Tensor, weights: Tensor | None,
    precision: str, kernel: str, laplace: bool, leave_one_out: bool, needs: list[bool],
) -> list[Tensor]:  # fmt: skip
    columns = {"none": 0, "energy": 1, "offset": _width(data)}[Needs(*needs).moment(bandwidth)]
    wide = torch.float64
    fields: list[tuple[tuple[int, ...], torch.dtype]] = [((), wide), ((), wide)]
    if any(needs):
        fields += [((), wide), ((columns,), wide), ((), torch.float32), ((), torch.int8)]
    return [queries.new_empty((queries.shape[0], *shape), dtype=dtype) for shape, dtype in fields]


@torch.library.custom_op("flashkernels::kde_backward", mutates_args=(), tags=_WAITS_FOR_THE_DEVICE)
def _backward(
    data: Tensor, queries: Tensor, bandwidth: Tensor, weights: Tensor | None,
    precision: str, leave_one_out: bool, needs: list[bool], saved: list[Tensor], g: Tensor,
) -> list[Tensor]:  # fmt: skip
    """The gradients that are needed, each like its argument."""
    inputs, frame = _read(data, queries, bandwidth, weights, precision)
    wanted, device = Needs(*needs), inputs.data.device
    estimate = Estimate(leave_one_out=leave_one_out)
    problem = problem_of(inputs, frame, estimate, wanted.moment(bandwidth), torch.float64)
    kept = Saved(*(field.to(device) for field in saved))
    dx, dq, dh, dw = _gradients.backward(
        problem, inputs.precision, wanted, frame, bandwidth.ndim, kept, g.to(device)
    )
    if wanted.bandwidth and bandwidth.numel() < dh.numel():
        dh = dh.sum()
    if wanted.weights and weights is not None:
        dw = dw / checked_weights("weights", weights, len(dw)).max().to(device)
    pairs = zip((dx, dq, dh, dw), (data, queries, bandwidth, weights), needs, strict=True)
    return [
        gradient.reshape(like.shape).to(like).contiguous()
        for gradient, like, needed in pairs
        if needed and like is not None
    ]


@_backward.register_fake
def _(
    data: Tensor, queries: Tensor, bandwidth: Tensor, weights: Tensor | None,
    precision: str, leave_one_out: bool, needs: list[bool], saved: list[Tensor], g: Tensor,
) -> list[Tensor]:  # fmt: skip
    pairs = zip((data, queries, bandwidth, weights), needs, strict=True)
    return [like.new_empty(like.shape) for like, needed in pairs if needed and like is not None]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    *arguments, precision, _, _, leave_one_out, needs = inputs
    ctx.options = precision, leave_one_out, needs
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*arguments, *output[2:])


def _differentiate(ctx: Any, incoming: list[Tensor | None]) -> tuple[Tensor | None, ...]:
    if incoming[0] is None:
        return (None,) * 9
    data, queries, bandwidth, weights, *saved = ctx.saved_tensors
    found = iter(_backward(data, queries, bandwidth, weights, *ctx.options, saved, incoming[0]))
    return *(next(found) if needed else None for needed in ctx.options[-1]), *[None] * 5


_forward.register_autograd(_differentiate, setup_context=_remember)
