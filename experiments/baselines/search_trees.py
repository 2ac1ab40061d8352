"""The peers for few dimensions and for NumPy's users. Each builds and searches in one call."""

from typing import Any

import torch
from scipy.spatial import cKDTree
from sklearn.neighbors import NearestNeighbors
from torch import Tensor

from experiments.baselines.keops import lazy_tensor
from experiments.baselines.search import Task
from flashkernels.bench import Method


def kd_tree(task: Task) -> Method:
    """SciPy's, on all of torch's cores, with the points already on the host."""
    points, queries = task.points.cpu().numpy(), task.queries.cpu().numpy()

    def call() -> Any:
        tree = cKDTree(points, balanced_tree=False)  # which builds faster, and searches as fast
        return tree.query(queries, task.k, workers=torch.get_num_threads())[1]

    return Method("cKDTree", call, warms_up=False)


def pykdtree(task: Task) -> Method:
    """On OpenMP's threads, with the points already on the host."""
    points, queries = task.points.cpu().numpy(), task.queries.cpu().numpy()

    def call() -> Any:
        from pykdtree.kdtree import KDTree

        return KDTree(points).query(queries, task.k)[1].reshape(-1, task.k).view("i4")

    return Method("pykdtree", call, warms_up=False)


def kd_tree_within(task: Task, radius: float) -> Method:
    """Each query's indices in a list, with no distances and in no order."""
    points, queries = task.points.cpu().numpy(), task.queries.cpu().numpy()

    def call() -> Any:
        tree, workers = cKDTree(points, balanced_tree=False), torch.get_num_threads()
        return tree.query_ball_point(queries, radius, workers=workers, return_sorted=False)

    return Method("cKDTree", call, warms_up=False)


def scikit_learn(task: Task) -> Method:
    points, queries = task.points.cpu().numpy(), task.queries.cpu().numpy()

    def call() -> Any:
        return NearestNeighbors(n_neighbors=task.k).fit(points).kneighbors(queries)[1]

    return Method("scikit-learn", call, warms_up=False)


def pykeops(task: Task) -> Method:
    """Every pair's distance, from differences."""

    def call() -> Tensor:
        lazy = lazy_tensor()
        return lazy(task.queries[:, None]).sqdist(lazy(task.points[None])).argKmin(task.k, 1)

    return Method("PyKeOps", call)
