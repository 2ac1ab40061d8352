"""Groups of similar points, and the bound by which a search skips whole groups.

The angle acos |<a, b>| between unit vectors obeys the triangle inequality, for real and for complex
vectors. Each group has a centre. A query's *reach* is its angle to some centre, plus the angle
around that centre which holds k points: its k best points all lie within the reach. A group whose
centre is farther from the query than the reach plus the group's radius holds none of them.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flashkernels._pairs.halves import FLOAT64_ROUNDOFF
from flashkernels._pairs.search.cells import from_columns
from flashkernels._pairs.tree.axes import principal_axes
from flashkernels._pairs.tree.boxes import tree_end
from flashkernels._runtime.devices import back_end, on_device_of

TILE = 128  # a group is 1, 2, 4 or more tiles of this many points, so that it is a node of the tree
# Added to the screen's error bound, for the float32 arithmetic of the test itself. It also leaves a
# skipped point more than 1e-12 behind, so that it could not have won a tie.
SLACK = 16 * 2.0**-24

_AXES = 8  # of the sketch by which points are grouped
_PROBES = 256
_TINY = 1e-30  # gives a phase to a product of zero


class Groups(NamedTuple):
    """Angles are upper bounds, at most a right angle, and are held as a cosine and a sine."""

    members: Tensor  # (groups, size): the points' indices, similar ones together, or -1 for none
    centres: Tensor  # (groups, width): unit points
    radii: Tensor  # (groups, 2)
    cores: Tensor  # (groups, 2): the angle around the centre that holds k points


def group(unit: Tensor, is_complex: bool, count: int, k: int) -> Groups:
    """At most `count` groups of equal size, from the (n, width) unit points."""
    n, centres = len(unit), back_end("_pairs.search.centres", unit.device)
    size = TILE << ((n - 1) // (TILE * count)).bit_length()
    sketch = _filled(_sketch(unit, is_complex), size)
    with on_device_of(unit):
        places = tree_end(unit.device).sort(sketch, centres.CELL).view(-1, size)
        return Groups(*centres.measure(unit, is_complex, sketch, places, k))


def needed_share(groups: Groups, unit: Tensor, is_complex: bool) -> float:
    """The share of groups that a query needs if it is a point: the best that can be hoped for."""
    probes = from_columns(unit[:: len(unit) // _PROBES + 1], is_complex)
    angles = (probes @ from_columns(groups.centres, is_complex).mH).abs().clamp_(max=1).acos_()
    nearest, home = angles.min(1, keepdim=True)
    reach = nearest + groups.cores[home, 0].acos()
    return float(angles.le_(reach + groups.radii[:, 0].acos()).mean())


def cosine_error(width: int) -> float:
    """The most that rounding adds to a cosine, through the sum and through the points' lengths.

    That can make a small angle's cosine 1, so it comes off before a cosine becomes an angle.
    """
    return 1e-11 + 3 * width * FLOAT64_ROUNDOFF


def _sketch(unit: Tensor, is_complex: bool) -> Tensor:
    """Real rows that lie close together if their points do, whatever their signs or phases.

    Each point is turned so that its product with the leading direction is positive, and is then
    projected onto the principal axes.
    """
    # Random rows, since a regular step can meet only one value of a dictionary's parameter.
    rows = torch.from_numpy(np.random.default_rng(0).integers(len(unit), size=_PROBES))
    probe = unit[rows.to(unit.device, non_blocking=True)].cpu()
    directions = _directions(from_columns(probe, is_complex)).to(unit.device, non_blocking=True)
    products = from_columns(unit, is_complex) @ directions.mH
    return (products[:, 1:] * (products[:, :1] + _TINY).sgn().conj()).real


def _directions(probe: Tensor) -> Tensor:
    """Rows like the probe's: the leading direction, then _AXES axes, of which some may be zero."""
    points = probe.numpy()
    leading = points[0]
    for _ in range(8):  # the power method, in `einsum` because that wakes no threads
        leading = np.einsum("i,ij", np.einsum("ij,j", points, leading.conj()).conj(), points)
        leading /= abs(leading).max()
    products = np.einsum("ij,j", points, leading.conj())[:, None] + _TINY
    turned = (points * (abs(products) / products)).view(np.float64)
    width = turned.shape[1]
    basis = principal_axes(turned, np.ones(width))[0].basis
    directions = np.zeros((1 + _AXES, width))
    directions[0] = leading.view(np.float64)
    directions[1 : 1 + width] = np.eye(width) if basis is None else basis.numpy().T[:_AXES]
    return torch.from_numpy(directions.view(points.dtype))


def _filled(sketch: Tensor, size: int) -> Tensor:
    """With copies of evenly spaced rows, up to a multiple of `size`. They hold the spare places."""
    spare, (pitch, step) = -len(sketch) % size, sketch.stride()
    spacing = len(sketch) // max(spare, 1)
    return torch.cat([sketch, sketch.as_strided((spare, _AXES), (spacing * pitch, step))])
