"""Public calls as users make them, beside the fastest thing that they would otherwise use."""

from dataclasses import dataclass
from typing import Any

import torch

from experiments.studies._everyday import bags, estimators, gkr, jagged, kde, matching, neighbors
from experiments.studies._everyday.kind import OURS, SIZES
from flashkernels.bench import Case, Columns

_FAMILIES = (kde, estimators, neighbors, matching, jagged, bags, gkr)
KINDS = {name: kind for family in _FAMILIES for name, kind in family.KINDS.items()}


@dataclass
class Point:
    kind: str
    size: str

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"kind must be one of {', '.join(KINDS)}")
        if self.size not in SIZES:
            raise ValueError(f"size must be one of {', '.join(SIZES)}")
        if self.size == "small" and KINDS[self.kind].small is None:
            self.size = "middling"  # and the harness measures equal points once


def case(point: Point, seed: int, device: torch.device) -> Case:
    kind = KINDS[point.kind]
    sizes = kind.drawn(point.size, device, f"{seed} {point.kind} {point.size}")
    made = kind.make(seed, device, **sizes)

    def assess(name: str, output: Any) -> Columns:
        """The same columns for every kind. A peer has its error, but has made no promise."""
        kept = ["error_max", "error_share"] + ["error_contract"] * (name == OURS)
        errors = {key: x for key, x in made.assess(name, output).items() if key in kept}
        return errors | {f"metric_{key}": size for key, size in sizes.items()}

    # No work is counted. A small call is mostly overhead, so it predicts nothing of a larger one.
    return Case(made.methods, assess, operations=0, bytes=0)
