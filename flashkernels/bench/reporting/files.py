"""Writing a figure, a table or the paper."""

import json
import uuid
from pathlib import Path
from typing import Any

import pandas as pd

from plots import tables
from plots.results import ResultsError


def write(path: Path, content: str | bytes) -> None:
    """Atomically, so that a full disk leaves the file as it was."""
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ResultsError(f"cannot write {path}: {error.strerror}") from None


def write_table(
    run: Path, name: str, table: pd.DataFrame, note: str, facts: dict[str, Any]
) -> None:
    """As Markdown, as LaTeX, and with `facts` as JSON for the paper."""
    write(run / "tables" / f"{name}.md", tables.markdown(table, note))
    write(run / "tables" / f"{name}.tex", tables.latex(table, note))
    facts = {"table": tables.cells(table)} | facts
    write(run / "tables" / f"{name}.json", json.dumps(facts, indent=1))
