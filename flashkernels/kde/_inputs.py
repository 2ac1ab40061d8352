"""Checks and conversions of the arguments that all KDE functions share."""

import math
from typing import NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from flashkernels._pairs import sphere
from flashkernels._pairs.sums.problem import Method, Precision, Problem, Sums, Weights
from flashkernels._pairs.sums.run import solve
from flashkernels._pairs.sums.samples import Prepared, recall
from flashkernels._runtime.arrays import Array, real_tensor, require_finite
from flashkernels._runtime.callers import warn_caller
from flashkernels._runtime.columns import column_names, entry_names, require_same_order
from flashkernels._runtime.devices import Device, compute_device, delivered, home_device
from flashkernels._runtime.integers import remainders
from flashkernels._runtime.options import require_choice
from flashkernels.kde import _centres
from flashkernels.kde._spaces import images
from flashkernels.kde._spaces.shapes import OPEN_PLANE, Box, Space, SpaceOptions, Sphere

TRANSPOSE = "rows are samples, so transpose data that is laid out as SciPy's, (d, n)"
# Data with no more rows than the first, and no fewer columns than the second, is likely transposed.
_FEW_AXES, _MANY_SAMPLES = 5, 50
SUBTRACT = "first subtract a value near them, such as their median, as an integer"

_PRECISIONS, _METHODS = get_args(Precision), get_args(Method)


class Inputs(NamedTuple):
    """Checked arguments, on the device that computes. NaN is found later, as points are packed."""

    data: Tensor
    queries: Tensor
    weights: Weights
    precision: Precision
    dtype: torch.dtype  # of the result
    home: torch.device  # of the result
    flat: bool  # whether the queries came as (m,)
    shift: _centres.Shift | None
    method: Method
    prepared: Prepared | None
    space: Space | None = None  # or else the open plane

    def completed(self, problem: Problem) -> Problem:
        """With this call's options."""
        self.require_resolved(problem.bandwidth)
        is_own = problem.data is self.data and problem.weights is self.weights
        return Problem(*problem[:7], self.precision, self.method, self.prepared if is_own else None)

    def solve(self, problem: Problem) -> Sums:
        problem = self.completed(problem)
        if self.space is None:
            return solve(problem)
        if isinstance(self.space, Sphere):
            return solve(_on_sphere(problem))
        return images.sums(problem, self.space)

    def sheared(self, shear: Tensor, width: float) -> "Inputs":
        """With the points on the axes of `points @ shear`. `width` is the kernel's narrowest."""
        data, queries = self.data, self.queries

        def about_middle() -> tuple[Tensor, bool, Tensor, Prepared | None]:
            require_finite("data", data)
            middle = _centres.middle(data)
            can_harm = not _centres.unless_harmful(middle, 0 * middle, width).equal(middle)
            return middle, can_harm, (data - middle) @ shear, self.prepared and Prepared()

        version = id(shear), width  # whoever keeps `prepared` keeps the shear too
        centre, can_harm, x, prepared = recall(self.prepared, "sheared", version, about_middle)
        require_finite("queries", queries)
        if can_harm and not (safe := _centres.unless_harmful(centre, queries, width)).equal(centre):
            centre, x, prepared = safe, (data - safe) @ shear, None
        q = x if queries is data else (queries - centre) @ shear
        return self._replace(data=x, queries=q, prepared=prepared)

    def require_resolved(self, widths: tuple[float, ...]) -> None:
        if self.shift is not None:
            _centres.require_resolved(self.shift.rounding, widths)

    def require_queries_inside(self) -> None:
        """For a result that is not a density, and so has no value outside."""
        if self.space is not None:
            self.space.require_inside("queries", self.queries)

    def deliver_moved(self, points: Tensor, widths: tuple[float, ...]) -> Tensor:
        """The queries after a move, with any origin back on if float64 can hold them so."""
        if self.shift is not None:
            points, rest = self.shift.restored(points)
            remedy = f"use FlashSDKDE, which keeps the debiased samples' digits, or {SUBTRACT}"
            _centres.require_resolved(_centres.largest(rest), widths, remedy)
        return self.deliver(points)

    def deliver(self, result: Tensor) -> Tensor:
        """`result` on the caller's device, and flat if it has a vector for each flat query."""
        if self.flat and result.ndim == 2:
            result = result[:, 0]
        return delivered(result, self.home)


def read(
    data: Array,
    queries: Array,
    weights: Array | None,
    precision: Precision | None,
    device: Device | None,
    method: Method = "auto",
    prepared: Prepared | None = None,
    where: SpaceOptions = OPEN_PLANE,
) -> Inputs:
    """Check the arguments. Pass `data` as `queries` too where the samples are the queries."""
    require_choice("method", method, _METHODS)
    home = home_device(device, data=data, queries=queries)
    samples = real_tensor("data", data)
    points = samples if queries is data else real_tensor("queries", queries)
    precision, dtype = types_of(samples.dtype, points.dtype, precision)

    x = _matrix("data", samples, compute_device(home))
    n, d = x.shape
    if not n or not d:
        raise ValueError(f"data is empty: its shape is {tuple(samples.shape)}")
    q = x if points is samples else _matrix("queries", points, x.device)
    if points.shape == (0,):
        q = x[:0]
    if q.shape[1] != d:
        raise ValueError(
            f"queries must have shape (m, {d}) to match data, not {tuple(points.shape)}"
            + f": {TRANSPOSE}" * (len(q) == n < d)
        )
    if n <= _FEW_AXES and d >= _MANY_SAMPLES and q.shape[0] == n:
        warn_caller(f"data has the shape ({n}, {d}): {TRANSPOSE}")
    flat, shift = points.ndim == 1 and d == 1, None
    x_rest = remainders(data, samples)
    q_rest = x_rest if queries is data else remainders(queries, points)
    if x_rest is not None or q_rest is not None:
        x, q, shift = _centres.shifted(x, q, (x_rest, q_rest), wraps=where.period is not None)
    if isinstance(space := where.space_for(x, shift.origin[0] if shift else None), Box):
        space.warn_if_meant_by_axis(x)
        x = space.restored(x, samples.dtype)
    if space is not None:
        space.require_inside("data", x)
        q = x if points is samples else placed(space, q, points.dtype)
    w = weights_of(
        None if weights is None else checked_weights("weights", weights, n).to(x.device), n
    )
    return Inputs(x, q, w, precision, dtype, home, flat, shift, method, prepared, space)


def placed(space: Space, queries: Tensor, stored: torch.dtype) -> Tensor:
    """Queries, which came in the type `stored`, as a space takes them."""
    if isinstance(space, Box):
        return space.restored(queries, stored)
    space.require_inside("queries", queries)
    return queries


def require_same_columns(
    data: object, queries: object = None, where: SpaceOptions = OPEN_PLANE, **bandwidths: object
) -> None:
    """If `data` is a table with named columns, the others may not have them in another order."""
    if isinstance(data, (Tensor, np.ndarray)):
        return
    expected = column_names(data)
    require_same_order("queries", column_names(queries), "data", expected)
    ends = where.bounds if isinstance(where.bounds, list | tuple) else ()
    for name, value in (
        *bandwidths.items(),
        ("period", where.period),
        *(("bounds", x) for x in ends),
    ):
        require_same_order(name, column_names(value) or entry_names(value), "data", expected)


def types_of(
    data: torch.dtype, queries: torch.dtype, precision: Precision | None
) -> tuple[Precision, torch.dtype]:
    """The precision, and the type of the result."""
    if precision is None:
        precision = "float64" if torch.float64 in (data, queries) else "float32"
    require_choice("precision", precision, _PRECISIONS)
    wide = precision == "float64" or torch.float64 in (_working(data), _working(queries))
    return precision, torch.float64 if wide else torch.float32


def checked_weights(name: str, weights: Array, n: int) -> Tensor:
    """`n` float64 weights, none negative and not all zero."""
    values = real_tensor(name, weights)
    if values.shape != (n,):
        raise ValueError(
            f"{name} must have shape ({n},) to match the samples, not {tuple(values.shape)}"
        )
    values = values.to(compute_device(values.device)).double()
    low, high = torch.stack(values.aminmax()).tolist()
    if not math.isfinite(high - low):
        require_finite(name, values)
    if low < 0:
        raise ValueError(f"{name} must not be negative, but entry {int(values.argmin())} is")
    if high == 0:
        raise ValueError(f"{name} must not be all zero")
    return values


def weights_of(values: Tensor | None, n: int) -> Weights:
    """From checked weights in float64, (n,), or (b, n) for a batch."""
    if values is None:
        return Weights(None, math.log(n), math.log(n))
    log2 = values.log2().contiguous()
    log2 -= log2.amax(-1, keepdim=True)
    ends = log2.exp2().sum(-1).max(), log2.nan_to_num(neginf=0).min()
    total, smallest = torch.stack(ends).tolist()
    return Weights(log2.flatten(), math.log(total), math.log(total) - smallest * math.log(2))


def _on_sphere(problem: Problem) -> Problem:
    """A chord is no longer than its arc, so whatever bounds chords may skip pairs."""
    if problem.reduction.moment in ("energy", "offset"):
        raise ValueError("metric='haversine' has no score, debiasing or Laplace correction")
    problem.require_finite()
    data, prepared = recall(
        problem.prepared, "on the sphere", (),
        lambda: (sphere.unit_vectors(problem.data), problem.prepared and Prepared()),
    )  # fmt: skip
    queries = data if problem.queries is problem.data else sphere.unit_vectors(problem.queries)
    reduction, widths = problem.reduction._replace(on_sphere=True), problem.bandwidth[:1] * 3
    problem = problem._replace(data=data, queries=queries, bandwidth=widths, prepared=prepared)
    return problem._replace(reduction=reduction, precision="float64")


def _working(dtype: torch.dtype) -> torch.dtype:
    """Integers go to float64, because float32 would round them before they are centred."""
    return torch.float32 if dtype.is_floating_point and dtype != torch.float64 else torch.float64


def _matrix(name: str, points: Tensor, device: torch.device) -> Tensor:
    if points.ndim not in (1, 2):
        hint = ". Only log_density and density take a batch, of both" * (points.ndim == 3)
        raise ValueError(
            f"{name} must have shape (rows, d) or (rows,), not {tuple(points.shape)}{hint}"
        )
    dtype = _working(points.dtype)
    if points.dtype != dtype or points.device != device:
        points = points.to(device).to(dtype)  # in this order, since the source may have no float64
    return (points[:, None] if points.ndim == 1 else points).contiguous()
