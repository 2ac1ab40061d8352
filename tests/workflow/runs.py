"""Rows as the harness writes them, from given samples."""

import json

import numpy as np
import pandas as pd

from flashkernels.bench import records

GPU, CPU = "NVIDIA H100", "AMD EPYC, 2 threads"


def point(methods, n=1, seed=0, device=GPU, scale="paper", **columns):
    """`methods` gives each one's samples, or the status that it has instead."""
    shared = dict.fromkeys(records.COLUMNS)
    shared |= {"schema_version": 2, "study": "kde_runtime", "n": n, "seed": seed, "noisy": False}
    shared |= {"device_name": device, "device_type": "cpu" if device == CPU else "cuda"}
    shared |= {"source_digest": "0" * 16, "sources": "{}", "versions": "{}"}
    settings = {"study": "kde_runtime", "scale": {"name": scale}}
    shared["config"] = json.dumps(settings | {"n": n, "seed": seed})
    rows = [
        shared
        | {"method": name, "role": "ours" if name == "flashkernels" else "peer"}
        | _outcome(x)
        for name, x in methods.items()
    ]
    return pd.DataFrame(rows).assign(**columns)


def _outcome(samples):
    times = dict.fromkeys(["time_ms", "time_ms_lo", "time_ms_hi"], np.nan)
    if isinstance(samples, str):
        return times | {"status": samples, "samples_ms": None}
    if len(samples) > 1:
        times |= {"time_ms_lo": min(samples), "time_ms_hi": max(samples)}
    return times | {
        "status": "ok",
        "samples_ms": np.array(samples, float),
        "time_ms": np.median(samples),
    }


def save(directory, *points):
    directory.mkdir(parents=True)
    pd.concat(points).to_parquet(directory / "kde_runtime.parquet", index=False)
    return directory
