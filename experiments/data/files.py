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

from experiments.data.table import Table, listed
from flashkernels.bench import DataFile, StudyError

_TEXT = (".csv", ".tsv", ".txt")
_COMPRESSED = (".gz", ".bz2", ".zst")
_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
_FORMATS = "CSV, parquet, npy or npz"

Arrays = dict[str, NDArray[Any]]


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


def table(file: DataFile) -> Table:
    """From a text file, which may be compressed, or from parquet."""
    suffix = file.path.suffix.lower()
    if Path(file.path.stem if suffix in _COMPRESSED else file.path.name).suffix.lower() in _TEXT:
        from experiments.data import delimited  # whose libraries only a user's file needs

        return delimited.read(file)
    if suffix in _PICKLES:
        raise StudyError(f"a {suffix} file is a pickle, which can run code: save it as {_FORMATS}")
    if suffix != ".parquet":
        raise StudyError(f"the file must be {_FORMATS}, and its name must end accordingly")
    try:
        frame = pq.ParquetFile(file.path).read().to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise StudyError(f"the file is not valid parquet: {error}") from None
    notes = [
        f"left out {name!r}, the pandas index" for name in frame.index.names if name is not None
    ]
    cells = frame.reset_index(drop=True).set_axis(range(frame.shape[1]), axis=1)
    return Table(cells, [str(name) for name in frame], decimal=file.decimal, notes=notes)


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
