"""Places on the sphere, each a latitude and a longitude in radians."""

import math

import torch
from torch import Tensor


def require_inside(name: str, places: Tensor, first_row: int = 0) -> None:
    limits = places.new_tensor([math.pi / 2, math.tau]) * (1 + 1e-6)  # for float32's rounding
    for row, axis in (places.abs() > limits).nonzero()[:1].tolist():
        raise ValueError(
            f"row {first_row + row} of {name} has the {('latitude', 'longitude')[axis]} "
            f"{float(places[row, axis]):g}, but metric='haversine' takes (latitude, longitude) "
            "in radians: convert degrees with np.radians"
        )


def unit_vectors(places: Tensor) -> Tensor:
    """In float64."""
    angles = places.double().contiguous()
    (cos_north, cos_east), (sin_north, sin_east) = angles.cos().T, angles.sin().T
    return torch.stack([cos_north * cos_east, cos_north * sin_east, sin_north], 1)
