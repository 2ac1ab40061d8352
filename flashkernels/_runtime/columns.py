"""The names of a table's columns. Columns are paired by position, so their order must agree."""

from typing import Any

Names = list[str | int]


def column_names(table: Any) -> Names | None:
    """Of a DataFrame or an Arrow table, or None for anything without names."""
    for attribute in ("column_names", "columns"):
        if hasattr(type(table), attribute):
            return _plain(getattr(table, attribute))
    return None


def entry_names(vector: Any) -> Names | None:
    """Of a pandas Series that has an entry for each column, as a table's row or its `std()` has."""
    return _plain(vector.index) if hasattr(type(vector), "iloc") else None


def require_same_order(name: str, names: Names | None, other: str, expected: Names | None) -> None:
    """Refuse a name that stands in two different places. Names of one side alone say nothing.

    Numbers often only count the columns, so they matter only if both sides have the same ones.
    """
    if names is None or expected is None or names == expected:
        return
    shared = set(names) & set(expected)
    if set(names) != set(expected):
        shared = {label for label in shared if isinstance(label, str)}
    for place, (label, wanted) in enumerate(zip(names, expected, strict=False)):
        if label != wanted and (label in shared or wanted in shared):
            raise ValueError(
                f"the columns of {name} must be in the same order as those of {other}, but column "
                f"{place} is {label!r} in {name} and {wanted!r} in {other}"
            )


def _plain(labels: Any) -> Names:
    return [label if type(label) is int else str(label) for label in labels]
