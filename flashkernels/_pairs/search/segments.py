"""A run of consecutive points, packed for the shortlist search: what the back ends share of it.

One 16-bit product gives every pair a lower and an upper bound on its score (`metrics.py`). If k
points have lower bounds of some *floor* or more, no point whose upper bound is under that floor is
among the k best. The rest are the query's *shortlist*, and are scored in float64. A shortlist has
no fixed length, so near-ties cost time and never accuracy.

The screen takes the points in tiles of `lanes`. Lane j of tile t holds point j * tiles + t, so
every tile is spread over the whole run, and sorted points are no harder than shuffled ones.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from flashkernels._pairs.search import metrics

NO_POINT = 2**31 - 1  # the index in an empty place, whose score is minus infinity
LOWEST_FLOOR = -3e38  # above the minus infinity of a point that is left out


class Coarse(NamedTuple):
    """The directions in 8 bits, which a GPU makes of wide points."""

    rounded: Tensor
    steps: Tensor  # (tiles, lanes), in float32
    steps_lost: Tensor  # (): the largest of their roundings, each over its own step


class Directions(NamedTuple):
    """What a back end makes of the points. Padding has zeros, and a bad point the length NaN."""

    rounded: Tensor  # by tile, in the back end's own layout
    lengths: Tensor  # (tiles, lanes), in float64
    roundings: Tensor  # (tiles, lanes): the length of what rounding took from each direction
    inverse_norms: Tensor  # of the points as they were given and in that order, for the cosine
    sum_error: float  # of the back end's product of two unit vectors
    coarse: Coarse | None = None


class Found(NamedTuple):
    """The k best points of a segment for each query, best first."""

    scores: Tensor
    indices: Tensor
    lengths: Tensor  # (m,), on any device: how many points or boxes were scored in float64
    passed_on: int = 0  # the queries that the 8-bit screen left to the 16-bit one


class Segment:
    """The terms are those of `metrics.py`.

    Attributes:
        lengths: (tiles, lanes), over the longest, in float32.
        longest_by_tile: The largest of each row of those.
        present: (tiles, lanes): 0 for a point and minus infinity for padding, to add to a score.
    """

    def __init__(
        self, points: Tensor, metric: int, centres: tuple[Tensor, Tensor], directions: Directions
    ) -> None:
        rounded, lengths, roundings, self.inverse_norms, sum_error, self.coarse = directions
        summary = torch.stack([lengths.max(), roundings.max(), centres[0].norm()])
        longest, rounding, centre_length = summary.tolist()
        if not longest < torch.inf:
            raise metrics.OutOfRange
        # So that a point which only counts as the least length scores within the slack of 0.
        longest = max(longest, metrics.LEAST_POINT_LENGTH * 2.0**100)
        found = metrics.coefficients(metric, longest, centre_length, rounding, sum_error)

        self.points, self.n, self.metric, self.rounded = points, len(points), metric, rounded
        self.tiles = len(lengths)
        self.query_centre, self.coefficients = centres[1], lengths.new_tensor(found)
        self.lengths = (lengths / longest).float()
        self.longest_by_tile = self.lengths.amax(1)
        self.present = torch.where(lengths > 0, 0, -torch.inf).float()

    def only(self, allowed: Tensor) -> Tensor:
        """In place of `present`, to search these points alone."""
        tiles, lanes = self.lengths.shape
        by_tile = pad(allowed, (0, tiles * lanes - len(allowed))).view(lanes, tiles).T
        return torch.zeros_like(self.lengths).masked_fill_(~by_tile, -torch.inf)


def take_best(scores: Tensor, indices: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k best of each row, best first. Equal scores keep their order."""
    scores, order = scores.sort(dim=1, descending=True, stable=True)
    return scores[:, :k], indices.gather(1, order[:, :k])
