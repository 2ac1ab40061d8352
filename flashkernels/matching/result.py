"""What a match returns."""

from dataclasses import dataclass

from torch import Tensor

__all__ = ["MatchResult"]


@dataclass(frozen=True)
class MatchResult:
    """The k best atoms of each signal, best first.

    A signal that is masked out, or is not finite, has index -1 and NaN in the other fields.

    Attributes:
        parameters: The atoms' parameters, (..., k, p), or None if the dictionary has none.
        indices: The atoms' rows in the dictionary, (..., k), as int64.
        scores: The cosines |<atom, signal>| / (|atom| |signal|), (..., k).
        scales: The least-squares factors <atom, signal> / |atom|^2, (..., k), with the atom
            conjugated. They are complex if the atoms or the signals are.
        densities: The magnitudes of the scales, (..., k).
    """

    parameters: Tensor | None
    indices: Tensor
    scores: Tensor
    scales: Tensor
    densities: Tensor
