"""A run of points: its segments, its tree if it has one, and what its searches have shown so far.

No shape tells what a tree is worth, so a few queries try it out. Nor does one tell whether the
8-bit screen can part a query's neighbours from the rest, so it is rested after a call in which it
could not.
"""

import math
import threading
from functools import cached_property

import torch
from torch import Tensor
from torch.linalg import vector_norm

from flashkernels._pairs.search import metrics, plan, trees
from flashkernels._pairs.search.metrics import COSINE, LONGEST, MAGNITUDE, NARROW
from flashkernels._pairs.search.plan import Plan, Savings, Shape
from flashkernels._pairs.search.profiles import Search, profile_of
from flashkernels._pairs.search.segments import Found, Segment
from flashkernels._pairs.search.trees import PointTree
from flashkernels._pairs.tree.boxes import FAN_OUT
from flashkernels._runtime import devices

MOST_IN_A_SEGMENT = 1 << 21  # which bounds the memory for one query's shortlist
_SCREENS: tuple[Search, ...] = ("shortlist", "8-bit shortlist")
_PROBES, _LEAST_STRIDE = 16, 64  # the queries that try a tree out, and how far apart they are
_SURE_AXES = 4  # each two beyond these double the wait for a tree, up to three times over
_MOST_PASSED_ON = 0.3  # the share of its queries that the 8-bit screen may leave, and still pay
_REST = 16  # or else it is left out for this many times as many queries


class Subset:
    """The points of a run that one call may find, laid out for the chosen search."""

    def __init__(self, run: "Run", allowed: Tensor) -> None:
        self._run, self._allowed = run, allowed
        self._tree: PointTree | None = None

    @cached_property
    def present(self) -> list[Tensor]:
        """For each segment."""
        masks = self._allowed.split(MOST_IN_A_SEGMENT)
        return [x.only(mask) for x, mask in zip(self._run.segments(), masks, strict=True)]

    def within(self, tree: PointTree) -> PointTree:
        """Any tree of the same points has the same nodes."""
        self._tree = self._tree or trees.among(tree, self._allowed)
        return self._tree


class Run:
    """Threads may share it. A bad point raises `metrics.OutOfRange`."""

    def __init__(self, points: Tensor, metric: int) -> None:
        self.points, self._metric, (self.n, self._width) = points, metric, points.shape
        self._profile = profile_of(points.device)
        self._resting = 0  # the queries until the 8-bit screen is tried again
        self._can_have_tree = self._width <= NARROW and self._metric != MAGNITUDE
        self._tree: PointTree | None = None
        self._savings, self._lock = Savings(), threading.Lock()
        self._walks: dict[int, float] = {}  # by the size of k: the time of a query like a point
        # Packing checks the points and finds their norms. A tree may need neither.
        self._segments: list[Segment] = []
        is_unpacked = self._can_have_tree and metric != COSINE
        if not (is_unpacked and float(vector_norm(points, torch.inf)) < LONGEST / NARROW):
            self.segments()

    def segments(self) -> list[Segment]:
        self._segments = self._segments or list(
            map(self._packed, self.points.split(MOST_IN_A_SEGMENT))
        )
        return self._segments

    def _packed(self, points: Tensor) -> Segment:
        shortlist = devices.back_end("_pairs.search", points.device).shortlist
        centres = metrics.centres(points, self._metric)
        return Segment(
            points, self._metric, centres, shortlist.pack_points(points, self._metric, centres[0])
        )

    def plan_for(self, queries: Tensor, k: int, subset: Subset | None) -> Plan:
        """For queries (m, parts, width)."""
        m, forced = queries.shape[0], plan.forced_search()
        screens = _SCREENS[:1] if self._resting and not forced else _SCREENS
        screen = plan.plan_for(Shape(self.n, self._width, m, k), self._profile, screens)
        self._resting = max(self._resting - m, 0)
        if not self._can_have_tree or forced not in (None, "tree"):
            return screen
        marking = 0 if subset is None else self._profile.marking.time(self.n, self._width)
        to_beat = math.inf if forced else screen.time - marking
        return self._on_tree(queries, k, subset, to_beat) or screen

    def note(self, found: Found) -> None:
        """What the 8-bit screen did."""
        if found.passed_on > _MOST_PASSED_ON * len(found.lengths):
            self._resting = _REST * len(found.lengths)

    def _on_tree(
        self, queries: Tensor, k: int, subset: Subset | None, to_beat: float
    ) -> Plan | None:
        m = queries.shape[0]
        with self._lock:
            tree = self._tried(m, k, to_beat)
        if tree is None:
            return None
        time = self._time(m, self._walks[k.bit_length()])
        is_tried = m >= self._profile.fewest_tried
        if time >= to_beat and not is_tried:
            return None
        tree = tree if subset is None else subset.within(tree)
        if is_tried:
            probes = queries[:: max(m // _PROBES, _LEAST_STRIDE), 0]
            time = self._time(m, self._walk(tree, probes, k))
        return Plan("tree", time, tree) if time < to_beat else None

    def _tried(self, m: int, k: int, to_beat: float) -> PointTree | None:
        """The tree, with a time in `_walks`. A new one is dropped unless it serves this call."""
        n, size, tree = self.n, k.bit_length(), self._tree
        if tree is None:
            saving = to_beat - self._time(m, self._walks.get(size, 0))
            doubt = 1 if n <= FAN_OUT else 2 ** min(max(self._width - _SURE_AXES, 0) / 2, 3)
            cost = doubt * self._profile.tree.time(n, self._width)
            if saving <= 0 or not self._savings.afford(saving, cost):
                return None
            gains = None
            if self._metric == COSINE:
                gains = torch.cat([segment.inverse_norms for segment in self.segments()])
            tree = trees.tree_of(self.points, gains)
        if size not in self._walks:  # a point finds itself too, which tells nothing
            self._walks[size] = self._walk(tree, self.points[:: n // _PROBES + 1], min(k + 1, n))
        if self._time(m, self._walks[size]) < to_beat:
            self._tree = tree
        return self._tree

    def _time(self, m: int, each: float) -> float:
        return self._profile.walk + max(m, self._profile.fewest_walks) * each

    def _walk(self, tree: PointTree, probes: Tensor, k: int) -> float:
        """The time of a query that is like these."""
        lanes, walk = FAN_OUT, devices.back_end("_pairs.search", probes.device).walk
        if self.n > FAN_OUT:
            lanes = (
                walk.best(tree, probes.contiguous(), k, self._metric).lengths.cpu().numpy().mean()
            )
        return float(lanes * (self._profile.lane + self._width * self._profile.lane_entry))
