"""Open a user's data file as a table, or as arrays. Nothing is ever unpickled."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from experiments.data import delimited
from experiments.data.table import Table, listed
from experiments.harness.study import StudyError

_TEXT = (".csv", ".tsv", ".txt")
_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
_FORMATS = "CSV, parquet, npy or npz"

Arrays = dict[str, NDArray[Any]]


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


def table(path: Path) -> Table:
    """From a CSV or parquet file."""
    suffix = path.suffix.lower()
    if suffix in _TEXT:
        return delimited.read(path)
    if suffix in _PICKLES:
        raise StudyError(f"a {suffix} file is a pickle, which can run code: save it as {_FORMATS}")
    if suffix != ".parquet":
        raise StudyError(f"the file must be {_FORMATS}, and its name must end accordingly")
    try:
        with path.open("rb") as file:
            frame = pq.read_table(file).to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise StudyError(f"the file is not valid parquet: {error}") from None
    frame = frame.reset_index(drop=True)
    return Table(frame.set_axis(range(frame.shape[1]), axis=1), [str(name) for name in frame])


def arrays(path: Path) -> Arrays:
    """Those of an npz file by name, or that of an npy file under the name ""."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"": loaded}
            return {name: np.asarray(array) for name, array in loaded.items()}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" not in str(error):
            raise StudyError(f"the file is not valid {path.suffix[1:]}: {error}") from None
        raise StudyError(  # NumPy's own message would advise loading it all the same
            "the file holds Python objects, or is not NumPy's. Objects are pickles, which can run "
            "code: save arrays of numbers or strings"
        ) from None


def pop_main(found: Arrays, name: str) -> NDArray[Any]:
    """Take out the array with this name or, failing that, the only array or the only matrix."""
    matrices = [key for key, array in found.items() if array.ndim == 2]
    for keys in ([name] if name in found else [], list(found), matrices):
        if len(keys) == 1:
            return found.pop(keys[0])
    raise StudyError(f"no array is named {name!r}: the file has {listed(list(found)) or 'none'}")


def as_table(array: NDArray[Any]) -> Table:
    """A matrix, a single column, or records with named fields."""
    if array.ndim not in (1, 2) or (array.dtype.names and array.ndim == 2):
        raise StudyError(f"the array must have shape (rows, columns), not {array.shape}")
    frame = pd.DataFrame(array.astype(array.dtype.newbyteorder("=")))
    return Table(frame.set_axis(range(frame.shape[1]), axis=1), array.dtype.names or ())
