"""Scores and debiased samples. Both come from the mean offset from a point to the samples."""

import math
from functools import lru_cache

import torch
from torch import Tensor

from flashkernels._pairs.sums.problem import Mean, MovedSample, Problem, Purpose, Reduction, Sums
from flashkernels.kde._bandwidth.forms import Frame
from flashkernels.kde._inputs import Inputs
from flashkernels.kde._spaces.shapes import Box

OFFSETS = Reduction(moment="offset")

_ABOUT_OWN_TERM = Reduction(moment="offset", includes_own_term=True)
# In bandwidths: how far rounding to float32 may move a debiased sample, beside its own error.
_ROUNDING = 3e-5
# Lengths between this and its inverse, and their ratios to a bandwidth, are well within float32.
_ORDINARY = 1e30


def score(inputs: Inputs, frame: Frame) -> Tensor:
    inputs.require_queries_inside()
    step = tuple(1 / width for width in frame.widths)
    dtype = inputs.dtype if frame.shear is None else torch.float64
    sums = inputs.solve(
        Problem(*frame.points(inputs), frame.widths, inputs.weights, OFFSETS, Mean(dtype, step))
    )
    scores = sums.value if frame.shear is None else (sums.value @ frame.shear.T).to(inputs.dtype)
    if frame.shear is not None or not _is_ordinary(sums, frame):
        _require_in_range("the score of query", scores)
    return scores


def debias(inputs: Inputs, frame: Frame, pilot: Frame) -> Tensor:
    """x + H score / 2, in the inputs' type if that holds it. The score is that of `pilot`."""
    if inputs.space is not None:
        frame.require_fits(inputs.space)
    if frame.shear is None and pilot.shear is None:
        step, gain = _step(frame.widths, pilot.widths)
        sums = inputs.solve(
            _move(inputs.data, pilot, inputs, MovedSample(torch.float64, step), gain)
        )
        # What the packing measured usually settles it, and spares a GPU a further wait.
        moved, is_held = (
            sums.value,
            inputs.dtype == torch.float64 or sums.extent * 2**-24 <= _ROUNDING,
        )
        if frame is pilot and is_held and _is_ordinary(sums, frame):
            return moved.to(inputs.dtype)
    else:
        moved = _sheared_debias(inputs, frame, pilot)
    return finished(inputs, frame, moved)


def finished(inputs: Inputs, frame: Frame, moved: Tensor) -> Tensor:
    """Moved samples in float64: checked, inside their space, and in the inputs' type if it can."""
    _require_in_range("the move of sample", moved)
    if isinstance(inputs.space, Box):
        moved = inputs.space.folded(moved.double())
    if inputs.dtype == torch.float64 or not len(moved) or float32_error(moved, frame) <= _ROUNDING:
        return moved.to(inputs.dtype)
    return moved


def change_of(frame: Frame, pilot: Frame, device: torch.device) -> tuple[Tensor, float]:
    """The matrix from a mean offset in pilot bandwidths to a move, and its gain for errors."""
    factor, whitener = frame.whitener(device).inverse(), pilot.whitener(device)
    change = whitener.T @ factor.T  # from an offset in pilot bandwidths to one in bandwidths
    gain = 1.0 if frame is pilot else max(1.0, float(torch.linalg.matrix_norm(change, 2)))
    return change @ factor / 2, gain


def float32_error(points: Tensor, frame: Frame) -> float:
    """The farthest that rounding to float32 moves one of these float64 points, in bandwidths."""
    errors = points.float() - points
    errors = errors if frame.shear is None else errors @ frame.shear
    return float((errors / errors.new_tensor(frame.widths)).norm(dim=1).max())


def _sheared_debias(inputs: Inputs, frame: Frame, pilot: Frame) -> Tensor:
    """From the offsets where the pilot kernel is round."""
    step, gain = change_of(frame, pilot, inputs.data.device)
    x = pilot.points(inputs)[0].double()
    offsets = inputs.solve(_move(x, pilot, inputs, Mean(x.dtype), gain)).value
    return inputs.data + offsets @ step


def _move(
    x: Tensor, pilot: Frame, inputs: Inputs, finish: Mean | MovedSample, gain: float
) -> Problem:
    """A sweep may lean on a sample's own term, unless its error would be magnified."""
    reduction = _ABOUT_OWN_TERM if inputs.weights.log2 is None and gain <= 1 else OFFSETS
    return Problem(x, x, pilot.widths, inputs.weights, reduction, finish, Purpose("move", gain))


@lru_cache(maxsize=64)
def _step(h: tuple[float, ...], pilot: tuple[float, ...]) -> tuple[tuple[float, ...], float]:
    """What multiplies an offset in pilot bandwidths, and how much that magnifies its error."""
    ratios = [width / other for width, other in zip(h, pilot, strict=True)]
    step = tuple(width * ratio / 2 for width, ratio in zip(h, ratios, strict=True))
    return step, max(1.0, *ratios)


def _is_ordinary(sums: Sums, frame: Frame) -> bool:
    """Whether the input's extent shows that nothing overflowed."""
    largest = (2 * sums.extent + 1) * max(1 / min(frame.widths), *frame.widths)
    return not math.isnan(largest) and largest < _ORDINARY


def _require_in_range(what: str, vectors: Tensor) -> None:
    if len(rows := (~vectors.isfinite().all(1)).nonzero()):
        raise ValueError(
            f"{what} {int(rows[0])} overflows {str(vectors.dtype).removeprefix('torch.')}: the "
            "points lie too far apart for this bandwidth. Is one a code for a missing value?"
        )
