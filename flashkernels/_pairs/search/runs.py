"""A run of points: its segments, its tree if it has one, and what its searches have shown so far.

No shape tells what a tree is worth, so a few queries try it out. Nor does one tell whether the
8-bit screen can part a query's neighbours from the rest. Either is *rested* for a while after a
call for which it was the wrong choice.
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
_LOST = 2  # a walk has lost if it took this many times as long as the screen would have
_REST = 16  # a search rests for this many times the queries of the call that it lost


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
        self._resting = 0  # the queries until the tree or the 8-bit screen is tried again
        self._can_have_tree = self._width <= NARROW and self._metric != MAGNITUDE
        self._tree: PointTree | None = None
        self._savings, self._lock = Savings(), threading.Lock()
        self._walks: dict[int, float] = {}  # by the size of k: the lanes of a query like a point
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
        is_resting = self._resting and not forced
        screens = _SCREENS[:1] if is_resting else _SCREENS
        screen = plan.plan_for(Shape(self.n, self._width, m, k), self._profile, screens)
        self._resting = max(self._resting - m, 0)
        if is_resting or not self._can_have_tree or forced not in (None, "tree"):
            return screen
        marking = 0 if subset is None else self._profile.marking.time(self.n, self._width)
        to_beat = math.inf if forced else screen.time - marking
        return self._on_tree(queries, k, subset, to_beat) or screen

    def note(self, chosen: Plan, found: Found) -> None:
        """What a search that was planned here has done."""
        plan.record(chosen.search, found)
        m = found.lengths.shape[0]
        has_lost = found.passed_on > _MOST_PASSED_ON * m
        if chosen.tree is not None and m < self._profile.fewest_tried and self.n > FAN_OUT:
            has_lost = self._time(m, _mean(found.lengths)) > _LOST * chosen.to_beat
        if has_lost:
            self._resting = _REST * m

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
        if time >= to_beat * (_LOST if is_tried else 1):
            return None
        tree = tree if subset is None else subset.within(tree)
        if is_tried:
            probes = queries[:: max(m // _PROBES, _LEAST_STRIDE), 0]
            time = self._time(m, self._lanes(tree, probes, k))
        return Plan("tree", time, tree, to_beat) if time < to_beat else None

    def _tried(self, m: int, k: int, to_beat: float) -> PointTree | None:
        """The tree, with a trial in `_walks`. A new one is dropped unless it serves this call."""
        n, size, tree = self.n, k.bit_length(), self._tree
        fewest = k * (1 + k // self._profile.found_in_a_pass / 2)  # each pass meets those before it
        saving = to_beat - self._time(m, self._walks.get(size, fewest))
        if saving <= 0 and (tree is None or size not in self._walks):
            return None
        if tree is None:
            doubt = 1 if n <= FAN_OUT else 2 ** min(max(self._width - _SURE_AXES, 0) / 2, 3)
            cost = doubt * self._profile.tree.time(n, self._width)
            if not self._savings.afford(saving, cost):
                return None
            gains = None
            if self._metric == COSINE:
                gains = torch.cat([segment.inverse_norms for segment in self.segments()])
            tree = trees.tree_of(self.points, gains)
        if size not in self._walks:  # a point finds itself too, which tells nothing
            self._walks[size] = self._lanes(tree, self.points[:: n // _PROBES + 1], min(k + 1, n))
        if self._time(m, self._walks[size]) < to_beat:
            self._tree = tree
        return self._tree

    def _time(self, m: int, lanes: float) -> float:
        """Of walks that each score this many points and boxes."""
        profile = self._profile
        each = lanes * (profile.lane + self._width * profile.lane_entry)
        return profile.walk + max(m, profile.fewest_walks) * each

    def _lanes(self, tree: PointTree, probes: Tensor, k: int) -> float:
        """The points and boxes that a query like these scores."""
        if self.n <= FAN_OUT:
            return FAN_OUT
        walk = devices.back_end("_pairs.search", probes.device).walk
        return _mean(walk.best(tree, probes.contiguous(), k, self._metric).lengths)


def _mean(lengths: Tensor) -> float:
    return float(lengths.cpu().numpy().sum()) / lengths.shape[0]
