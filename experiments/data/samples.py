"""A user's rows for outlier detection, and which of them are outliers if the file says so."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.preprocessing import StandardScaler

from experiments.data import files
from experiments.data.outliers import TEST_SHARE, Split
from experiments.data.table import MISSING, Table, as_text, listed
from flashkernels.bench import DataFile, StudyError

LEAST_ROWS = 30  # LOF asks for 20 neighbours among the training rows
# Labels of the usual class. Where one is the rarer, most rows may be outliers.
_USUAL = ("0", "false", "no", "n", "normal", "inlier", "benign", "negative", "ok", "good")


@dataclass(frozen=True)
class Samples:
    """Features (rows, columns). Without a label, no row is marked as an outlier."""

    name: str
    features: NDArray[np.float64]
    is_outlier: NDArray[np.bool_]
    notes: list[str]

    def settle(self, point: dict[str, Any]) -> dict[str, Any]:
        return point | {"dataset": self.name}

    def split(self, share: float, seed: int) -> Split:
        """Standardised as Shuttle is. Each class is split apart, so the test rows hold both."""
        order = np.random.default_rng(seed).permutation(len(self.features))
        is_used, is_test = np.zeros((2, len(order)), bool)
        for members in (order[self.is_outlier[order]], order[~self.is_outlier[order]]):
            used = members[: math.ceil(share * len(members))]
            is_used[used], is_test[used[: math.ceil(TEST_SHARE * len(used))]] = True, True
        if is_used.sum() < LEAST_ROWS:
            raise StudyError(
                f"this share is {is_used.sum()} of the {len(order)} rows, and the study needs "
                f"{LEAST_ROWS}: give share=1"
            )
        train, test = order[(is_used & ~is_test)[order]], order[is_test[order]]
        scaler = StandardScaler().fit(self.features[train])
        train_x, test_x = (
            scaler.transform(self.features[part]).astype(np.float32) for part in (train, test)
        )
        return Split(train_x, test_x, self.is_outlier[test])


def read(file: DataFile) -> Samples:
    table, labels = _table_and_labels(file)
    for key in file.ignore:
        table.pop(key)
    features = _features(table)
    table.notes.append(f"{len(features):,} rows of {features.shape[1]:,} features")
    if labels is None:
        table.notes.append("without data.label, there is no ROC-AUC")
        return Samples(file.path.name, features, np.zeros(len(features), bool), table.notes)

    classes = as_text(labels).map(_canonical)
    if (absent := classes.isin(["", "nan"])).any():
        raise StudyError(f"{table.unit} {absent.idxmax()}: the label {file.label!r} is missing")
    outlier = _outlier(classes.value_counts(), file.outlier)
    is_outlier = (classes == outlier).to_numpy(bool)
    table.notes.append(f"the outliers are the {is_outlier.sum():,} rows labelled {outlier!r}")
    return Samples(file.path.name, features, is_outlier, table.notes)


def _table_and_labels(file: DataFile) -> tuple[Table, pd.Series | None]:
    if not files.holds_arrays(file.path):
        table = files.table(file)
        return table, None if file.label is None else table.pop(file.label)
    arrays = files.arrays(file.path)
    labels = None if file.label is None else arrays.pop(file.label, None)
    table = files.as_table(files.pop_main(arrays, "X"))
    table.notes += [f"left out the array {name!r}" for name in arrays]
    if labels is not None:
        if labels.shape not in [(len(table.cells),), (len(table.cells), 1)]:
            raise StudyError(
                f"{file.label!r} must have a label for each of {len(table.cells)} rows, "
                f"not the shape {labels.shape}"
            )
        return table, pd.Series(labels.ravel().astype(str))
    if file.label is not None and arrays and not file.label.lstrip("-").isdigit():
        raise StudyError(f"there is no array {file.label!r}: try {listed(list(arrays))}")
    return table, None if file.label is None else table.pop(file.label)


def _features(table: Table) -> NDArray[np.float64]:
    features = table.numbers()
    if len(features) < LEAST_ROWS:
        raise StudyError(f"there are {len(features)} rows, and the study needs {LEAST_ROWS}")
    too_large = (np.abs(features) > np.finfo(np.float32).max).any(0)
    if too_large.any():
        column = table.column(table.cells.columns[too_large.argmax()])
        raise StudyError(f"{column} has values beyond float32's range")
    varies = (features != features[0]).any(0)
    if not varies.any():
        raise StudyError("every column is constant")
    constant = table.cells.columns[~varies]
    table.notes += [f"left out {table.column(position)}, a constant" for position in constant]
    return features[:, varies]


def _canonical(label: str) -> str:
    """One spelling for 1, 1.0 and 1,00, and for True and TRUE."""
    with suppress(ValueError):
        return str(float(label.replace(",", "."))).removesuffix(".0")
    return label.strip().lower()


def _outlier(counts: pd.Series, chosen: str | None) -> str:
    """The rarer of two labels, since some conventions mark outliers with 1 and others with -1."""
    values = listed(sorted(counts.index))
    if len(counts) == 1:
        raise StudyError(f"every label is {values}: leave data.label out to run without ROC-AUC")
    if chosen is not None:
        if _canonical(chosen) not in counts:
            raise StudyError(f"no label is {chosen!r}: they are {values}")
        return _canonical(chosen)
    if len(counts) > 2 or counts.iloc[0] == counts.iloc[1] or counts.idxmin() in MISSING + _USUAL:
        raise StudyError(f"the labels are {values}: say which marks an outlier with data.outlier=")
    return counts.idxmin()
