"""Launches that `tests.compile_only` compiles."""

from contextlib import suppress

import torch

from flashkernels import DictionaryMatcher
from flashkernels._pairs.search import plan, trees
from flashkernels._pairs.search.gpu import shortlist, walk
from flashkernels._pairs.search.metrics import COSINE, EUCLIDEAN, MAGNITUDE, OutOfRange
from flashkernels._pairs.search.segments import Segment
from flashkernels._pairs.tree import boxes

# Atoms, rank, their type, the signals' type and k. Between them they use every tile shape.
CASES = [
    (1000, 7, torch.float32, torch.float32, 1),
    (100, 7, torch.float32, torch.float32, 64),
    (16, 32, torch.complex64, torch.complex128, 20),
    (1000, 100, torch.float32, torch.complex64, 3),
    (3000, 16, torch.float32, torch.float64, 1),
    (5000, 16, torch.float32, torch.float32, 1),
    (50000, 16, torch.complex64, torch.complex64, 1),
]


# For the shortlist search: the metric, a query's parts, the width, the type, k, and if in 8 bits.
SHORTLISTS = [
    (EUCLIDEAN, 1, 256, torch.float32, 1, True),
    (COSINE, 1, 3, torch.bfloat16, 200, False),
    (MAGNITUDE, 1, 768, torch.float64, 1, False),
    (MAGNITUDE, 2, 300, torch.float64, 2, True),
]


def launch_shortlists(n, m):
    """No kernel runs here, so the steps that read what one wrote are left out."""
    for metric, parts, width, dtype, k, is_coarse in SHORTLISTS:
        points, centre = torch.ones(600 + n % 100, width, dtype=dtype), torch.zeros(width).double()
        packed = shortlist.pack_points(points, metric, centre)
        packed.lengths.fill_(1)
        segment = Segment(points, metric, (centre, centre), packed)
        for rows in (m % 30 + 1, m + 40):
            queries, counts = points.new_ones(rows, parts, width), torch.zeros(rows).int()
            shared = k, segment.present, counts
            screened = shortlist._screen(segment, queries, *shared, is_coarse)
            shortlist._best_listed(segment, screened, *shared, k + n % 7, is_coarse)


def launch_walks(n, m):
    """The tree's kernels for sums are defined beside its sort, and so must be compiled too."""
    sketch = boxes.Sketch(torch.zeros(5000, 8).double(), torch.zeros(5000).double())
    boxed = boxes.tree_of(sketch, torch.arange(5000))
    boxes.tree_end(boxed.order.device).near(
        boxed, boxed, sketch.lengths, boxes.Reach("gaussian", False), 0, 1
    )
    for metric, width, count in [(EUCLIDEAN, 3, 2000 + n), (COSINE, 20, 1 + n % 30)]:
        points = torch.ones(count, width)
        tree = trees.tree_of(points, torch.ones(count).double())
        with suppress(OutOfRange):
            walk.best(tree, torch.ones(m + 1, width)[n % 2 :], m, metric)


@plan.forced("cells")
def launch_all(n, m):
    """Both the signals and the dictionary change size, the dictionary within its class."""
    launch_shortlists(n, m)
    launch_walks(n, m)
    in_a_subspace = torch.ones(200 + n % 50, 130)
    DictionaryMatcher(in_a_subspace).match(torch.ones(m, 130, dtype=torch.complex128))
    for atoms, rank, atom_type, signal_type, k in CASES:
        dictionary = torch.randn(atoms + 4 + n % 100, rank, dtype=atom_type)
        signals = torch.ones(m + 65, rank, dtype=signal_type)[n % 2 :][: m + 64]
        DictionaryMatcher(dictionary, dictionary[:, :2].real, top_k=k, groups=None).match(signals)
        if atoms <= 1000 and k < 64:
            DictionaryMatcher(dictionary, top_k=k, groups=1000).match(signals)
