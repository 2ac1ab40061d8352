"""Warnings that point at the user's line, however deep in the package they arise."""

import inspect
import warnings


def warn_caller(message: str) -> None:
    """torch's frames are passed over too, since its operators and wrappers lie between ours."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in ("flashkernels", "torch"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
