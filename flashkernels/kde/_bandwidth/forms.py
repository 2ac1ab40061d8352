"""A bandwidth in any of its forms, as a change of coordinates and one width for each axis."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._runtime.arrays import Array, real_tensor, require_finite
from flashkernels.kde import _centres
from flashkernels.kde._inputs import Inputs
from flashkernels.kde._spaces.shapes import Space, Sphere

# A number or one for each axis is a length. A (d, d) matrix is a covariance: it holds squares.
Bandwidth = float | str | Array

# Keeps 1 / h, and small multiples of h, normal float64 numbers.
_SMALLEST, _LARGEST = 1e-300, 1e300
# In correlations: the most that a matrix may be skew, and the least of each axis that is its own.
_SKEW, _INDEPENDENT = 1e-5, 1e-7


class Frame(NamedTuple):
    """The kernel has these `widths` along the axes of `points @ shear`.

    The shear is triangular with a unit diagonal, so it changes no volume and no density.
    """

    widths: tuple[float, ...]
    shear: Tensor | None = None

    def points(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The data and the queries on those axes."""
        data, queries = inputs.data, inputs.queries
        if inputs.space is not None:
            self.require_fits(inputs.space)
        if self.shear is None:
            return data, queries
        require_finite("data", data)
        require_finite("queries", queries)
        centre = _centres.unless_harmful(_centres.middle(data), queries, min(self.widths))
        sheared = (data - centre) @ self.shear
        return sheared, sheared if queries is data else (queries - centre) @ self.shear

    def require_fits(self, space: Space) -> None:
        if not isinstance(space, Sphere):
            if self.shear is not None:  # a slanted kernel's mirror image is another kernel
                raise ValueError("bounds and period take no bandwidth matrix with correlations")
        elif (
            self.shear is not None
            or len(set(self.widths)) > 1
            or not 1e-12 <= self.widths[0] <= 1e12
        ):
            raise ValueError("metric='haversine' needs one bandwidth, an angle of 1e-12 to 1e12")

    def whitener(self, device: torch.device) -> Tensor:
        """A, such that the kernel is round with h = 1 on the axes of `points @ A`."""
        scale = 1 / torch.tensor(self.widths, dtype=torch.float64, device=device)
        return scale.diag() if self.shear is None else self.shear * scale


def frame_of(name: str, value: Bandwidth, data: Tensor) -> Frame:
    """Check a bandwidth that is not a rule's name."""
    d = data.shape[1]
    if type(value) is float:
        return Frame(_checked(name, [value]) * d)
    require_unambiguous(name, value, d)
    given = real_tensor(name, value)
    if given.dtype == torch.bool or given.shape not in ((), (1,), (d,), (d, d)):
        raise ValueError(
            f"{name} must be a rule's name, a number, one number for each of the {d} axes or a "
            f"{d} x {d} covariance matrix, not {given.dtype} of shape {tuple(given.shape)}"
        )
    if given.ndim < 2:
        widths = _checked(name, given.cpu().tolist() if given.ndim else [given.item()])
        return Frame(widths * (d // len(widths)))
    matrix = given.cpu().double().numpy()
    require_covariance(name, matrix)
    if (factor := cholesky(matrix / 2 + matrix.T / 2)) is None:
        raise ValueError(f"{name} must be positive definite, as a matrix")
    widths = _checked(name, factor.diagonal().tolist())
    if np.count_nonzero(factor) == d:
        return Frame(widths)
    unit, identity = torch.from_numpy(factor / factor.diagonal()), torch.from_numpy(np.eye(d))
    inverse = torch.linalg.solve_triangular(unit, identity, upper=False)
    return Frame(widths, inverse.T.to(data.device))


def require_unambiguous(name: str, value: Bandwidth, d: int) -> None:
    """`torch.compile` cannot tell a NumPy scalar from such an array, so it breaks its graph."""
    if d == 1 and isinstance(value, np.ndarray) and value.ndim == 0:
        raise ValueError(
            f"{name} is an array with no axes, as np.cov gives in one dimension, so it could be a "
            "variance or a length: pass [[variance]] or float(length)"
        )


@np.errstate(all="ignore")
def require_covariance(name: str, matrix: NDArray[Any]) -> None:
    if not np.isfinite(matrix).all():
        require_finite(name, real_tensor(name, matrix))
    spread = np.sqrt(matrix.diagonal())
    if (abs(matrix - matrix.T) > _SKEW * spread[:, None] * spread).any():
        raise ValueError(f"{name} must be symmetric, as a matrix: it is the kernel's covariance")


def cholesky(matrix: NDArray[Any]) -> NDArray[Any] | None:
    """The lower factor, or None unless the matrix is positive definite by more than rounding."""
    try:
        lower = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None
    return lower if (lower.diagonal() > _INDEPENDENT * np.sqrt(matrix.diagonal())).all() else None


def _checked(name: str, widths: list[float]) -> tuple[float, ...]:
    for h in widths:
        if not _SMALLEST <= h <= _LARGEST:
            raise ValueError(f"{name} must be positive and finite (1e-300 to 1e300), not {h}")
    return tuple(map(float, widths))
