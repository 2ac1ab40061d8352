"""The measured parts of the docs: whatever stands between `<!-- name -->` and `<!-- end -->`."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from plots import report, results, text

ROOT = Path(__file__).resolve().parents[1]
PAGES = ("README.md", "docs/results.md")

_PUBLISHED, _DENSE = {"atoms": 1360, "rank": 7}, {"atoms": 196608, "rank": 16}
_NOISY = {"voxels": 1 << 22, "atoms": 131072, "noise": 0.05}
_READ_ALL = {"read": "all", "keys": 1000, "batch": 4096, "strides": "fixed"}
# The run, the study, the work, its point, and the peer.
HEADLINES: list[tuple[str, str, str, dict[str, Any], str]] = [
    ("reference", "kde_runtime", "SD-KDE", {"n": 1 << 20, "d": 16}, "flash-sd-kde"),
    ("reference", "kde_runtime", "SD-KDE", {"n": 32768, "d": 16}, "flash-sd-kde"),
    ("reference", "kde_runtime", "SD-KDE", {"n": 2048, "d": 16}, "flash-sd-kde"),
    ("reference", "kde_dimension", "SD-KDE", {"n": 131072, "d": 2}, "PyKeOps"),
    ("reference", "kde_dimension", "SD-KDE", {"n": 131072, "d": 64}, "PyKeOps"),
    ("reference", "kde_gradients", "KDE with gradients", {"n": 32768, "d": 16}, "PyKeOps"),
    ("reference-cpu", "kde_dimension", "KDE", {"n": 32768, "d": 16}, "scikit-learn"),
    ("reference-cpu", "kde_dimension", "KDE", {"n": 32768, "d": 1024}, "torch"),
    ("reference", "topk_vs_max", "Matching, 1,360 atoms", {"voxels": 256**3, "k": 1}, "torch max"),
    ("reference", "topk_vs_max", "Matching, 1,360 atoms", {"voxels": 256**3, "k": 1}, "PyKeOps"),
    ("reference", "topk_vs_max", "Matching, 1,360 atoms", {"voxels": 256**3, "k": 8}, "PyKeOps"),
    ("reference", "matching_scaling", "Matching", _DENSE | {"kind": "complex"}, "PyKeOps"),
    ("reference", "matching_groups", "Matching", _NOISY, "torchsim groups"),
    ("reference", "matching_scaling", "Matching", {"atoms": 1360, "rank": 1000}, "flash-kmeans"),
    ("reference-cpu", "matching_scaling", "Matching", _PUBLISHED | {"kind": "real"}, "torch max"),
    ("reference", "gkr_eval", "GKR shard", {"layout": "core"}, "per-table dot"),
    ("reference", "gkr_eval", "GKR shard", {"layout": "core"}, "plain read"),
    ("reference-cpu", "gkr_scaling", "GKR", {"log_cells": 25, "tables": 32}, "torch int64"),
    ("reference", "to_dict_offsets", "to_dict and reading", _READ_ALL, "TorchRec"),
    ("reference-cpu", "to_dict_offsets", "to_dict and reading", _READ_ALL, "TorchRec"),
]


def refreshed() -> dict[Path, str]:
    """Each page as it should read. A block is named `headlines`, or `run/study`."""
    block = re.compile(r"<!-- ([\w/-]+) -->\n.*?<!-- end -->", re.DOTALL)
    return {
        path: block.sub(
            lambda match: f"<!-- {match[1]} -->\n{_block(match[1])}<!-- end -->",
            path.read_text(encoding="utf-8"),
        )
        for path in (ROOT / page for page in PAGES)
    }


def _block(name: str) -> str:
    if name == "headlines":
        return report.markdown(pd.DataFrame([_headline(*headline) for headline in HEADLINES]))
    rows = _rows(name)
    return f"On {rows['device_name'].iloc[0]}:\n\n{report.markdown(report.build(rows).table)}"


def _headline(run: str, study: str, work: str, where: dict[str, Any], peer: str) -> dict[str, str]:
    rows = results.first_seed(_rows(f"{run}/{study}"))
    point = results.at(rows, pd.Series(where))
    # Other axes may vary, but at only one of their points may the peer appear.
    point = point[point["config"] == point.loc[point["method"] == peer, "config"].item()]
    own, theirs, ratio = (
        results.find(point, results.OURS),
        results.find(point, peer),
        results.speedup(point, peer),
    )
    if ratio is None:
        raise ValueError(f"{run}/{study} has no times at {where} to compare with {peer}")
    labels = (v if isinstance(v, str) else f"{axis} = {v:,}" for axis, v in where.items())
    column = {"kde_gradients": "error_max"}.get(study, "error_p99")
    errors = (
        text.error(getattr(row, column)) if column in rows else text.percent(row.error_share)
        for row in (own, theirs)
    )
    return {
        "Device": own.device_name,
        "Work": ", ".join([work, *labels]),
        "Time": text.duration(own.time_ms),
        "Peer": peer,
        "Speed-up": text.ratio(ratio, interval=True),
        "Error: ours, peer's": ", ".join(errors),
    }


def _rows(name: str) -> pd.DataFrame:
    return results.read(ROOT / "results" / f"{name}.parquet")
