"""Exact nearest neighbours, which are those that float64 finds, at the cost of a 16-bit product."""

from typing import TYPE_CHECKING

from flashkernels._runtime.lazy import lazy_names as _lazy_names
from flashkernels.neighbors import reference
from flashkernels.neighbors.index import Index

if TYPE_CHECKING:
    from flashkernels.neighbors.estimator import NearestNeighbors
    from flashkernels.neighbors.transformers import (
        KNeighborsTransformer,
        RadiusNeighborsTransformer,
    )

__all__ = [
    "Index",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "RadiusNeighborsTransformer",
    "reference",
]

__getattr__ = _lazy_names(
    __name__,
    NearestNeighbors="flashkernels.neighbors.estimator",
    KNeighborsTransformer="flashkernels.neighbors.transformers",
    RadiusNeighborsTransformer="flashkernels.neighbors.transformers",
)
