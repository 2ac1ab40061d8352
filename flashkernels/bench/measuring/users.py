"""Users' own functions as methods, whose every failure names the function."""

import copy
import importlib.util
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flashkernels.bench.measuring.checks import is_out_of_memory
from flashkernels.bench.study import (
    Call,
    Case,
    Challenge,
    Columns,
    Method,
    StudyError,
    Unsupported,
    first_line,
)


def file_of(named: str) -> Path:
    """Of FILE.py:FUNCTION."""
    file, _, function = named.rpartition(":")
    if not file.endswith(".py") or not function.isidentifier():
        raise StudyError(f"add takes FILE.py:FUNCTION, not {named!r}")
    if not (path := Path(file).expanduser()).is_file():
        raise StudyError(f"{named}: there is no file {file}")
    return path.resolve()


def load(names: Sequence[str]) -> dict[str, Call]:
    """By the name that each will have as a method. A file may import its neighbours."""
    modules: dict[Path, ModuleType] = {}
    functions = {}
    for named in names:
        path, function = file_of(named), named.rpartition(":")[2]
        if path not in modules:
            with _blamed(named, "could not be imported, because of"):
                modules[path] = _imported(path, f"_added_{len(modules)}")
        members = vars(modules[path])
        if not callable(members.get(function)):
            own = [
                x for x in members if getattr(members[x], "__module__", "") == members["__name__"]
            ]
            raise StudyError(f"{named}: the file has no such function. It defines {own or 'none'}")
        functions[named] = members[function]
    return functions


def _imported(path: Path, name: str) -> ModuleType:
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    spec.loader.exec_module(module)
    return module


def joined(case: Case, functions: dict[str, Call], device: torch.device) -> Case:
    """The case with these functions as further methods."""
    if not functions:
        return case
    if case.challenge is None:
        raise StudyError("this study sets no task for add=")
    challenge = case.challenge

    def assess(name: str, output: Any) -> Columns:
        if name not in functions:
            return case.assess(name, output)
        if challenge.shape is not None:
            output = shaped(name, output, challenge.shape).to(device)
        with _blamed(name, "returned what the check cannot read:", with_line=False):
            return challenge.assess(output)

    methods = [
        method(name, _on_a_copy(function, challenge)) for name, function in functions.items()
    ]
    return replace(case, methods=[*case.methods, *methods], assess=assess)


def _on_a_copy(function: Call, challenge: Challenge) -> Call:
    task = copy.deepcopy(challenge.task)  # so that it cannot change the others' input
    return partial(challenge.run, function, task) if challenge.run else partial(function, task)


def method(name: str, function: Call, fresh: Call | None = None) -> Method:
    def call(*arguments: Any) -> Any:
        try:  # and not `with`, which would take a microsecond of the time
            return function(*arguments)
        except (Exception, SystemExit):
            with _blamed(name, "raised"):
                raise

    return Method(name, call, fresh=fresh, added=True)


def shaped(name: str, output: Any, shape: Sequence[int]) -> Tensor:
    """A function's result as a tensor, if it has this shape."""
    wanted = f"an array of shape {tuple(shape)}"
    try:
        result = torch.as_tensor(
            output.to_dense() if isinstance(output, Tensor) else _array(output)
        )
    except (RuntimeError, TypeError, ValueError):
        raise StudyError(f"{name} returned {type(output).__name__}, and not {wanted}") from None
    if result.shape != tuple(shape):
        raise StudyError(f"{name} returned the shape {tuple(result.shape)}, and not {wanted}")
    return result.detach()


def _array(output: Any) -> Any:
    """Through NumPy, unless it lies on a GPU, as CuPy's arrays do."""
    if hasattr(output, "__cuda_array_interface__"):
        return output
    array = np.array(output.toarray() if hasattr(output, "toarray") else output)
    return array.view(array.dtype.str)  # since torch lacks one of NumPy's two names of uint64


@contextmanager
def _blamed(name: str, what: str, with_line: bool = True) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, Unsupported) or is_out_of_memory(error):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename != __file__ and frame.filename[0] != "<"]
        message = f"{name} {what} {type(error).__name__}: {first_line(error)}"
        if own and with_line:
            message += f" (line {own[0].lineno} of {Path(own[0].filename).name})"
        raise StudyError(message) from error
