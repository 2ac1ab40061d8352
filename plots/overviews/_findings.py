"""The figures and comparisons in the paper's main text, by the names that its sentences use.

One that the run cannot give is left out, and so is any sentence that needs it.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from flashkernels.bench import text
from flashkernels.bench.results import find, points, speedup, timed
from plots import BUILD, NEW_MATCHER, OURS
from plots._comparing import (
    TOLERANCE,
    accurate_peers,
    against,
    compared,
    in_words,
    peers,
    worst_point,
)
from plots.overviews import _points
from plots.overviews._points import Run, at_ends, rows_of
from plots.overviews._steadiness import steadiness

Findings = Iterator[tuple[str, str]]
_EXHAUSTIVE = f"{OURS}, exhaustive"


def findings(run: Run) -> dict[str, str]:
    parts = (
        _peers,
        _kde,
        _worst_dimension,
        _real_data,
        _towns,
        _search,
        _cloud,
        _matching,
        _exact,
        _logup,
        _bags,
        _exactness,
        _hard_inputs,
        steadiness,
    )
    return {name: words for part in parts for name, words in part(run)}


def _standing(
    name: str,
    point: pd.DataFrame,
    rivals: pd.DataFrame | str | None = None,
    ours: str | None = None,
) -> Findings:
    """Against the fastest of the rivals, which are by default all the peers."""
    if isinstance(rivals, str):
        rivals = point[point["method"] == rivals]
    if found := against(point, peers(point) if rivals is None else rivals, ours):
        yield name, in_words(found)


def _multiple(name: str, point: pd.DataFrame, method: str, over: str) -> Findings:
    if speedup(point, method, over):
        yield name, text.multiple(point, method, over, interval=False)


def _sizes(point: pd.DataFrame, **axes: str) -> Findings:
    return ((name, f"{point[axis].iloc[0]:,}") for name, axis in axes.items() if len(point))


def _fastest_peers(point: pd.DataFrame, column: str) -> list[float]:
    """That column of the fastest peer, if there is one."""
    found = against(point, peers(point))
    return [getattr(find(point, found.rival), column)] if found else []


def _density(name: str, point: pd.DataFrame) -> Findings:
    """Our standing, and both errors."""
    if len(point):
        yield from _standing(name, point)
        yield f"{name}_error", text.error(find(point, OURS).error_p99)
        for error in _fastest_peers(point, "error_p99"):
            yield f"{name}_peer_error", text.error(error)


def _wrong(name: str, point: pd.DataFrame) -> Findings:
    return ((name, _share(share)) for share in _fastest_peers(point, "error_share"))


def _peers(run: Run) -> Findings:
    if names := {name for rows in run.values() for name in timed(peers(rows))["method"]}:
        yield "measured_peers", "; ".join(sorted(names))


def _kde(run: Run) -> Findings:
    point = _points.sd_kde(run)
    yield from (*_sizes(point, kde_n="n", kde_d="d"), *_density("kde", point))
    yield from _standing("kde_exhaustive", point, "attention", _EXHAUSTIVE)
    # At the largest size, the fastest of the accurate peers may have been skipped as too slow.
    if len(full := _points.sd_kde_with_most_peers(run)):
        yield from _sizes(full, kde_accurate_n="n")
        yield from _standing("kde_accurate", full, accurate_peers(full))
    small = _points.sd_kde(run, "min")
    yield from (*_sizes(small, kde_small_n="n"), *_standing("kde_small", small))


def _worst_dimension(run: Run) -> Findings:
    if len(point := worst_point(rows_of(run, "kde_dimension"))):
        yield from (*_sizes(point, worst_d="d"), *_standing("worst_dimension", point))
        yield "worst_estimator", "plain KDE" if point["estimator"].iloc[0] == "kde" else "SD-KDE"


def _real_data(run: Run) -> Findings:
    if (rows := rows_of(run, "kde_real_data")).empty:
        return
    ours = rows[rows["method"] == OURS]
    yield "visited", text.percent(ours["metric_visited"].median())
    yield "real_contract", text.percent(ours["error_contract"].max())
    trees = (compared(x, "scikit-learn", "KernelDensity") for _, x in rows.groupby(points(rows)))
    if least := min(filter(None, trees), key=lambda x: x.ratio.value, default=None):
        yield "tree", in_words(least)
    dense = rows[rows["config"].isin(ours.loc[ours["metric_visited"] >= 1, "config"])]
    planned = (compared(x, OURS, _EXHAUSTIVE) for _, x in dense.groupby("config"))
    if most := max(filter(None, planned), key=lambda x: x.ratio.value, default=None):
        yield "plan_overhead", text.ratio(most.ratio, marks=most.marks)


def _towns(run: Run) -> Findings:
    point = _points.towns(run)
    yield from (*_sizes(point, towns_n="n"), *_density("towns", point))


def _search(run: Run) -> Findings:
    if len(point := _points.search(run)):
        yield from _sizes(point, search_k="k", search_n="n", search_d="d", search_m="m")
        yield from (*_standing("search", point), *_standing("search_float32", point, "torch"))
        if build := find(point, BUILD):
            yield "search_build", text.time(build)
        yield from _multiple("search_product", point, OURS, "one product")
        yield "search_right", text.percent(1 - find(point, OURS).error_share).replace("100%", "all")
        yield from _wrong("search_wrong", point)
    yield from _standing("search_few", _points.search_of_few(run))
    patches, mnist = (
        worst_point(rows_of(run, "search_scaling", vectors=name)) for name in ("patches", "mnist")
    )
    yield from (*_standing("search_patches", patches), *_wrong("patches_wrong", patches))
    yield from _standing("search_mnist", mnist)


def _cloud(run: Run) -> Findings:
    point = _points.cloud(run)
    yield from _sizes(point, tree_search_n="n", tree_search_d="d")
    yield from _standing("tree_search", point)


def _matching(run: Run) -> Findings:
    """Each standing counts the matcher's preparation, unless its name ends in `_built`."""
    point, real = _points.matching(run), rows_of(run, "matching_scaling", kind="real")
    long = at_ends(real, rank="max", atoms="max", voxels="max")
    many = at_ends(real, atoms="max", rank="max", voxels="max")
    few = at_ends(real, atoms="min", rank="min", voxels="min")
    worst = worst_point(rows_of(run, "matching_scaling"), NEW_MATCHER)
    yield from (*_sizes(point, voxels="voxels"), *_sizes(few, few_voxels="voxels"))
    yield from (*_sizes(long, long_rank="rank"), *_sizes(many, many_atoms_n="atoms"))
    shown = {"match": point, "match_few": few, "match_worst": worst}
    for name, own in (shown | {"long": long, "many_atoms": many}).items():
        yield from _standing(name, own, ours=NEW_MATCHER)
    yield from (*_standing("match_built", point), *_standing("many_atoms_built", many))
    yield from (*_wrong("match_wrong", point), *_wrong("long_wrong", long))
    if found := compared(point, "torch topk", "torch max"):
        yield "published_topk", in_words(found, "topk")


def _exact(run: Run) -> Findings:
    shard, lazy = _points.gkr(run), "TorchRec, no offsets"
    if found := compared(shard, "per-table dot", OURS):
        yield "gkr_again", in_words(found, "those dot products")
    yield from _standing("gkr_new", shard, ours=f"{OURS}, new trace")
    yield from _standing("gkr_on_use", shard, ours=f"{OURS}, new trace checked on use")
    if found := compared(shard, "folding", "per-table dot"):
        yield "layout", shard["layout"].iloc[0]
        yield "published_gkr", in_words(found)
    created, read = _points.to_dict(run, "none"), _points.to_dict(run, "all")
    yield from (*_sizes(created, keys="keys"), *_standing("jagged", read))
    for name, point in (("published_offsets", created), ("published_offsets_read", read)):
        if found := compared(point, "TorchRec", lazy):
            yield name, in_words(found, "the default")


def _logup(run: Run) -> Findings:
    point = _points.logup(run)
    if ours := find(point, OURS):
        yield "logup_fractions", f"{text.digits(ours.metric_fractions / 1e6)} million"
        yield "logup_time", text.time(ours)
        yield from _standing("logup", point)
        others = ("layers", "rounds", "transcript", "rest")
        before = sum(getattr(ours, f"metric_{part}_ms") for part in others)
        for name, ms in (("columns", ours.metric_columns_ms), ("folding", ours.metric_folding_ms)):
            yield f"{name}_share", text.percent(ms / (before + ms))


def _bags(run: Run) -> Findings:
    point = _points.bags(run, "forward", keys="max")
    yield from (*_sizes(point, bag_keys="keys"), *_standing("bags", point))
    yield from _standing("bags_torchrec", point, "TorchRec")
    for name, task in (("training", "training"), ("step", "sgd"), ("adagrad", "adagrad")):
        yield from _standing(f"bags_{name}", _points.bags(run, task))


def _exactness(run: Run) -> Findings:
    if len(rows := at_ends(rows_of(run, "matching_precision"), side="max")):
        levels = sorted(set(rows["noise"]))
        point = rows[rows["noise"] == levels[len(levels) // 2]]  # as in the figure
        if rounded := find(point, "torch TF32"):
            yield "tf32_wrong", _share(rounded.error_share)
            theirs, ours = (text.percent(x.metric_t2_error) for x in (rounded, find(point, OURS)))
            yield "tf32_t2", theirs
            yield "exact_t2", "the same to two digits" if ours == theirs else ours
    if "kde_oracle" in run:
        plain = timed(run["kde_oracle"]).query("method == 'KDE' and factor == 1")
        plain = at_ends(plain, d="max", n="max")
        yield from _sizes(plain, oracle_d="d")
        yield from (
            ("statistical", text.percent(x)) for x in [plain["metric_iae"].mean()] if len(plain)
        )


def _hard_inputs(run: Run) -> Findings:
    if len(rows := timed(rows_of(run, "kde_accuracy"))) and len(rivals := peers(rows)):
        worst = rivals["error_p99"].max()
        yield "hard_peer", text.error(worst) if np.isfinite(worst) else "infinite"
        yield "hard_ours", text.error(rows.loc[rows["method"] == OURS, "error_p99"].max())
    if len(far := at_ends(rows_of(run, "kde_accuracy", inputs="tails"), d="max", n="max")):
        if (row := find(far, "attention")) and TOLERANCE < row.error_p99 < np.inf:
            yield "hard_attention", text.error(row.error_p99)
        if found := against(far, accurate_peers(far)):
            yield "hard_accurate_cost", text.ratio(found.ratio, marks=found.marks)


def _share(share: float) -> str:
    return text.percent(share) if share else "none"
