"""The log-density as torch operators, for autograd and `torch.compile`.

All that looks at a value, the checks included, happens inside an operator, so a call traces whole.
Outside the compiler the operators are called as plain functions, because a dispatch takes as long
as a small sweep.
"""

from collections.abc import Callable
from functools import wraps
from itertools import compress
from typing import Any, NoReturn, ParamSpec, TypeVar, cast

import torch
from torch import Tensor

from flashkernels._pairs.sums import batches
from flashkernels._pairs.sums.problem import LogDensity, Mean, Method, Precision, Problem, Reduction
from flashkernels._pairs.sums.shapes import Kernel
from flashkernels._runtime.arrays import Array, real_tensor
from flashkernels._runtime.devices import delivered, float64_device, home_device
from flashkernels._runtime.integers import ALL_EXACT, remainders
from flashkernels._runtime.subnormals import keeps_subnormals
from flashkernels._runtime.torch_internals import is_dual_or_wrapped, is_transformed
from flashkernels.kde import _centres
from flashkernels.kde._autograd import gradients
from flashkernels.kde._autograd.gradients import Needs, Saved
from flashkernels.kde._bandwidth import rules
from flashkernels.kde._bandwidth.forms import Frame, frame_of, require_unambiguous
from flashkernels.kde._density import (
    Call,
    Estimate,
    Found,
    batch_of,
    problem_of,
    require_held,
    signed_log,
)
from flashkernels.kde._inputs import SUBTRACT, Inputs, read, types_of

_P = ParamSpec("_P")
_R = TypeVar("_R")
REMEDY = "detach the arguments, or call under torch.no_grad()"
_WIDE = torch.float64


def is_recorded(*arguments: object) -> bool:
    """Whether autograd or the compiler is watching a call with these arguments."""
    return _any_needs_gradient(arguments) or torch.compiler.is_compiling()


def untraced(function: Callable[_P, Tensor]) -> Callable[_P, Tensor]:
    """For a function that is no operator: it refuses gradients, and breaks a compiler's graph."""
    function = keeps_subnormals(function)

    @wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> Tensor:
        # A group refuses them itself, so that every rank does.
        if kwargs.get("group") is None and _any_needs_gradient((*args, *kwargs.values())):
            raise NotImplementedError(f"{function.__name__} has no gradients: {REMEDY}")
        if torch.compiler.is_compiling():
            return torch.compiler.disable(function)(*args, **kwargs)
        return function(*args, **kwargs)

    return call


def recorded_signed_log(call: Call) -> Found:
    """In float64, on the open plane."""
    data, queries, bandwidth, weights, precision, device, estimate, _, method = call
    home = home_device(device, data=data, queries=queries)
    place = float64_device(home)
    x, q = tensor("data", data).to(place), tensor("queries", queries).to(place)
    w = None if weights is None else tensor("weights", weights)
    precision, dtype = types_of(x.dtype, q.dtype, precision)
    h: Any
    if isinstance(bandwidth, str):
        h = _select(
            x.detach(), None if w is None else w.detach(), bandwidth, estimate.kernel, method
        )
    elif isinstance(bandwidth, float):
        h = bandwidth
        if torch.compiler.is_compiling():  # as a product, it may stay symbolic
            h = torch.ones((), dtype=torch.float64, device="cpu") * bandwidth
    else:
        require_unambiguous("bandwidth", bandwidth, _width(x))
        h = tensor("bandwidth", bandwidth)
    for given, points in ((data, x), (queries, q)):  # an operator gets only a table's floats
        if isinstance(given, Tensor) or not points.is_floating_point():
            continue
        if not torch.compiler.is_compiling():
            _require_negligible(given, points, h)
        elif hasattr(given, "columns") or _has_a_large_integer(given):
            torch.compiler.disable(_require_negligible)(given, points, h)
    needs = [needs_gradient(argument) for argument in (x, q, h, w)]
    if any(needs) and (estimate.laplace or estimate.kernel != "gaussian"):
        raise NotImplementedError(f"gradients need kernel='gaussian' and laplace=False: {REMEDY}")
    if any(needs):
        q = q.view_as(q) if q is x else q  # the compiler refuses one tensor in two places
        options = precision, method, estimate.leave_one_out, estimate.held_in, needs
        return LogDensities.apply(x, q, h, w, *options), None, home, dtype
    size, sign = _signed_log(x, q, h, w, precision, method, *estimate)
    return size, sign, home, dtype


def _has_a_large_integer(value: object) -> bool:
    """In plain Python, so that an ordinary list does not break a compiler's graph."""
    if isinstance(value, list | tuple):
        return any(_has_a_large_integer(x) for x in value)
    return isinstance(value, int) and abs(value) >= ALL_EXACT


def _require_negligible(given: Array, points: Tensor, bandwidth: Tensor) -> None:
    if (rest := remainders(given, points.cpu())) is not None:
        rest = rest.view(len(rest), -1)
        widths = frame_of("bandwidth", bandwidth, rest).widths
        _centres.require_resolved(_centres.largest(rest), widths, SUBTRACT)


def tensor(name: str, value: Array) -> Tensor:
    """`value` as a tensor that keeps its history."""
    if isinstance(value, Tensor):
        return value
    if torch.compiler.is_compiling():
        if hasattr(value, "columns"):  # a table, which torch would index by its columns' names
            return torch.compiler.disable(real_tensor)(name, value)
        exact = torch.float64 if isinstance(value, list | tuple) else None
        return torch.as_tensor(value, dtype=exact, device="cpu")
    return real_tensor(name, value)


def needs_gradient(argument: object) -> bool:
    return isinstance(argument, Tensor) and argument.requires_grad and torch.is_grad_enabled()


def _any_needs_gradient(arguments: tuple[object, ...]) -> bool:
    """In reverse mode. The other ways to derive or trace would silently get constants."""
    if torch.compiler.is_compiling() or is_transformed():
        if torch.jit.is_tracing():  # type: ignore[attr-defined]  # it is public
            raise NotImplementedError("torch.jit.trace cannot see into KDE: use torch.compile")
        if any(isinstance(x, Tensor) and is_dual_or_wrapped(x) for x in arguments):
            raise NotImplementedError(
                "KDE supports neither forward-mode derivatives nor torch.func's transforms: use "
                "backward() or torch.autograd.grad, or kde.score for the queries' gradient"
            )
    return any(map(needs_gradient, arguments))


def _read(
    data: Tensor,
    queries: Tensor,
    bandwidth: Tensor | float,
    weights: Tensor | None,
    precision: str,
    method: str,
) -> tuple[Inputs, Frame]:
    inputs = read(data, queries, weights, cast(Precision, precision), None, cast(Method, method))
    return inputs, frame_of("bandwidth", bandwidth, inputs.data)


def _width(points: Tensor) -> int:
    return points.shape[1] if points.ndim > 1 else 1


def _operator(fake: Callable[..., Any]) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Make a function an operator, whose outputs have the shapes and types of those of `fake`."""

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        name, tags = f"flashkernels::kde{function.__name__}", (torch.Tag.cudagraph_unsafe,)
        function = keeps_subnormals(function)
        operator = torch.library.custom_op(name, function, mutates_args=(), tags=tags)
        operator.register_fake(fake)

        def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            return (operator if torch.compiler.is_compiling() else function)(*args, **kwargs)

        return call

    return decorate


def _fake_select(data: Tensor, weights: Tensor | None, rule: str, *_: Any) -> Tensor:
    shape = (_width(data),) * 2 if rule in rules.MATRIX_RULES else ()
    return torch.empty(shape, dtype=_WIDE, device="cpu")


@_operator(_fake_select)
def _select(data: Tensor, weights: Tensor | None, rule: str, kernel: str, method: str) -> Tensor:
    inputs = read(data, data, weights, None, None, cast(Method, method))
    chosen = rules.select("bandwidth", rule, inputs, cast(Kernel, kernel))
    return torch.as_tensor(chosen, dtype=_WIDE, device="cpu").contiguous()


def _fake_signed_log(data: Tensor, queries: Tensor, *_: Any) -> list[Tensor]:
    return [queries.new_empty(queries.shape[0], dtype=_WIDE) for _ in range(2)]


@_operator(_fake_signed_log)
def _signed_log(
    data: Tensor, queries: Tensor, bandwidth: Tensor, weights: Tensor | None,
    precision: str, method: str,
    kernel: str, laplace: bool, leave_one_out: bool, held_in: torch.dtype | None,
) -> list[Tensor]:  # fmt: skip
    inputs, frame = _read(data, queries, bandwidth, weights, precision, method)
    estimate = Estimate(cast(Kernel, kernel), laplace, leave_one_out, held_in)
    size, sign = signed_log(inputs, frame, estimate, _WIDE)
    return [x.to(inputs.home) for x in (size, torch.ones_like(size) if sign is None else sign)]


def _problem(
    data: Tensor, queries: Tensor, bandwidth: Tensor | float, weights: Tensor | None,
    precision: str, method: str, leave_one_out: bool, needs: list[bool],
) -> tuple[Problem, Frame]:  # fmt: skip
    """The forward sweep. A batch comes checked, with widths that need no gradient."""
    wanted = Needs(*needs)
    moment = wanted.moment(bandwidth)
    if data.ndim == 3 and not leave_one_out:
        frame = frame_of("bandwidth", bandwidth, data[0])
        finish = (LogDensity if moment == "none" else Mean)(_WIDE)
        options = Reduction(moment=moment), finish, cast(Precision, precision)
        problem = batch_of(data, queries, frame.widths, weights, *options)
    else:
        inputs, frame = _read(data, queries, bandwidth, weights, precision, method)
        estimate = Estimate(leave_one_out=leave_one_out)
        problem = inputs.completed(problem_of(inputs, frame, estimate, moment, _WIDE))
    return gradients.for_gradients(problem, wanted), frame


def _log_density(problem: Problem, held_in: torch.dtype | None) -> list[Tensor]:
    """That, and then the fields of `Saved`."""
    saved = gradients.forward(problem)
    log_density = batches.log_densities(problem, saved.log_sum)
    require_held(log_density, problem.log_height, problem.data.shape, held_in)
    return [log_density, *saved]


def _gradients(
    problem: Problem, frame: Frame, g: Tensor, saved: list[Tensor], arguments: list[Any],
    needs: list[bool],
) -> list[Tensor]:  # fmt: skip
    """Those that are needed, in the shapes of the `arguments` and otherwise like `g`."""
    wanted, (*_, bandwidth, weights) = Needs(*needs), arguments
    if not g.numel():
        return [g.new_zeros(x.shape) for x in compress(arguments, needs)]
    incoming, *kept = (delivered(x, problem.data.device) for x in (g, *saved))
    form = bandwidth.ndim if wanted.bandwidth else 0
    dx, dq, dh, dw = gradients.backward(problem, frame, wanted, form, Saved(*kept), incoming)
    if dh is not None and bandwidth.numel() < dh.numel():
        dh = dh.sum()
    if dw is not None:
        dw = dw / weights.to(dw.device).double().amax(-1, keepdim=True)
    pairs: Any = compress(zip((dx, dq, dh, dw), arguments, strict=True), needs)
    return [
        delivered(x if x.shape == of.shape else x.reshape(of.shape), g.device) for x, of in pairs
    ]


def _fake_forward(data: Tensor, queries: Tensor, bandwidth: Tensor, *rest: Any) -> list[Tensor]:
    m, d, needs = queries.shape[0], _width(data), Needs(*rest[-1])
    moment = needs.moment(bandwidth)
    columns = {"none": 0, "energy": 1, "offset": d}[moment]
    shapes = (m,), (m,), (m, columns), (int(needs.bandwidth and moment == "offset"), d)
    return [queries.new_empty(shape, dtype=_WIDE) for shape in shapes]


@_operator(_fake_forward)
def _forward(
    data: Tensor, queries: Tensor, bandwidth: Tensor, weights: Tensor | None,
    precision: str, method: str, leave_one_out: bool, held_in: torch.dtype | None,
    needs: list[bool],
) -> list[Tensor]:  # fmt: skip
    problem, _ = _problem(
        data, queries, bandwidth, weights, precision, method, leave_one_out, needs
    )
    return [x.to(data.device) for x in _log_density(problem, held_in)]


def _fake_backward(g: Tensor, saved: list[Tensor], *rest: Any) -> list[Tensor]:
    return [g.new_empty(x.shape) for x in compress(rest[:4], rest[-1])]


@_operator(_fake_backward)
def _backward(
    g: Tensor, saved: list[Tensor],
    data: Tensor, queries: Tensor, bandwidth: Tensor, weights: Tensor | None,
    precision: str, method: str, leave_one_out: bool, needs: list[bool],
) -> list[Tensor]:  # fmt: skip
    arguments: list[Any] = [data, queries, bandwidth, weights]
    sweep = _problem(data, queries, bandwidth, weights, precision, method, leave_one_out, needs)
    return [x.contiguous() for x in _gradients(*sweep, g, saved, arguments, needs)]


class LogDensities(torch.autograd.Function):
    """In float64, and flat for a batch too.

    The compiler's operators can hand on nothing but tensors, so each reads the arguments. Without
    it, the backward pass takes over the forward's problem.
    """

    @staticmethod
    def forward(
        ctx: Any, data: Tensor, queries: Tensor, bandwidth: Any, weights: Tensor | None,
        precision: str, method: str, leave_one_out: bool, held_in: torch.dtype | None,
        needs: list[bool],
    ) -> Tensor:  # fmt: skip
        ctx.options, ctx.sweep = (precision, method, leave_one_out, needs), None
        if torch.compiler.is_compiling():
            on_host = bandwidth.cpu()  # or the backward pass would wait for the device to read it
            log_density, *saved = _forward(
                data, queries, on_host, weights, precision, method, leave_one_out, held_in, needs
            )
            saved = [*saved, on_host]
        else:
            problem, frame = _problem(data, queries, bandwidth, weights, *ctx.options)
            log_density, *saved = _log_density(problem, held_in)
            log_density = delivered(log_density, data.device)
            saved += problem[:2]  # where autograd can free or offload them
            ctx.sweep = problem[2:], frame
        ctx.save_for_backward(data, queries, bandwidth if needs[2] else None, weights, *saved)
        return log_density

    @staticmethod
    @keeps_subnormals
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        data, queries, bandwidth, weights, *saved = ctx.saved_tensors
        needs, arguments = ctx.options[-1], [data, queries, bandwidth, weights]
        with torch.no_grad():
            if ctx.sweep is None:
                found = _backward(g, saved[:3], data, queries, saved[3], weights, *ctx.options)
            else:
                problem, frame = Problem(saved[3], saved[4], *ctx.sweep[0]), ctx.sweep[1]
                found = _gradients(problem, frame, g, saved[:3], arguments, needs)
        wanted = [x for x, needed in zip(arguments, needs, strict=True) if needed]
        found = [  # on one device, autograd itself gives a gradient its argument's type
            x if like.device == g.device else x.to(like.dtype).to(like.device)
            for x, like in zip(found, wanted, strict=True)
        ]
        if torch.is_grad_enabled():  # as with create_graph=True
            found = [_FirstDerivative.apply(x, g, *wanted) for x in found]
        gradients = [found[sum(needs[:i])] if needs[i] else None for i in range(4)]
        return *gradients, None, None, None, None, None


class _FirstDerivative(torch.autograd.Function):
    """Ties a gradient to all that it depends on, so that autograd cannot take it for a constant."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *sources: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> NoReturn:
        raise NotImplementedError(
            "KDE has no second derivative, which a Hessian, a gradient penalty or "
            "autograd.functional.jvp needs: for small inputs, use kde.reference"
        )
