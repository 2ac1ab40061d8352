"""One small table, and the files that a user could save it in."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flashkernels.bench import DataFile, StudyError

RANDOM = np.random.default_rng(0)
IS_OUTLIER = np.arange(200) % 20 == 7
X = (RANDOM.normal(size=(200, 3)) + 2 * IS_OUTLIER[:, None]).round(4)
FRAME = pd.DataFrame(X, columns=["a", "b", "größe"]).assign(fraud=IS_OUTLIER.astype(int))
CLEAN = FRAME.to_csv(index=False)
GERMAN = FRAME.to_csv(index=False, sep=";", decimal=",")


def saved(content, name="x.csv", **options):
    path = Path(name)
    if isinstance(content, pd.DataFrame):
        content.to_parquet(path := path.with_suffix(".parquet"))
    elif isinstance(content, dict):
        np.savez(path := path.with_suffix(".npz"), **content)
    elif isinstance(content, np.ndarray):
        np.save(path := path.with_suffix(".npy"), content)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return DataFile(path, "", **options)


def refused(message):
    return pytest.raises(StudyError, match=re.escape(message))
