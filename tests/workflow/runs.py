"""Rows as the harness writes them, from given samples."""

import json
from functools import cache

import numpy as np
import pandas as pd

from experiments.harness import config, provenance, records

GPU, CPU = "NVIDIA H100", "AMD EPYC, 2 threads"


@cache
def _job(scale):
    job = config.compose("study=kde_runtime", f"scale={scale}")
    return job.settings, provenance.source_digest(job)


def point(methods, n=1, seed=0, device=GPU, scale="paper", **columns):
    """`methods` gives each one's samples, or the status that it has instead."""
    settings, digest = _job(scale)
    shared = dict.fromkeys(records.COLUMNS)
    shared |= {"schema_version": 1, "study": "kde_runtime", "n": n, "seed": seed}
    shared |= {"device_name": device, "source_digest": digest, "versions": "{}"}
    shared["config"] = json.dumps(settings | {"n": n, "seed": seed})
    rows = [shared | {"method": name} | _outcome(samples) for name, samples in methods.items()]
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
