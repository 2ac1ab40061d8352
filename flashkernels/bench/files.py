"""Writing a file whole or not at all."""

import os
import uuid
from pathlib import Path

from flashkernels.bench.study import StudyError


def write(path: Path, content: str | bytes, durable: bool = False) -> None:
    """A reader, or a full disk, finds the file as it was. A `durable` one outlasts a power cut."""
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error) from None


def unwritable(path: object, error: OSError) -> StudyError:
    return StudyError(
        f"cannot write {path}: {error.strerror or error}. "
        "Finished points are kept, and the same command resumes from them"
    )
