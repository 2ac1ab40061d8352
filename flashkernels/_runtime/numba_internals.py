"""Every use of Numba's private API. tests/runtime fails if a release changes one of them."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, codegen, serialize

dumps = serialize.dumps  # `pickle.dumps`, for what Numba compiles

# The public methods of the object that keeps a function's files, in the releases that we know.
_KNOWN_METHODS = {"flush": [], "load": ["key"], "save": ["key", "data"]}

_Context = Callable[[], AbstractContextManager[Any]]


def target_has_feature(name: str) -> bool:
    """Of the processor that Numba compiles for, which NUMBA_CPU_NAME may set apart from the host.

    A cache's key names these features, so a kernel may depend on them, and not on the host's.
    """
    chosen = numba.config.CPU_FEATURES
    return f"+{name}" in (codegen.get_host_cpu_features() if chosen is None else chosen).split(",")


def njit(function: Any, counts_references: bool, **options: Any) -> Any:
    """`numba.njit`. Code that counts no references cannot allocate arrays."""
    return numba.njit(function, _nrt=counts_references, no_cfunc_wrapper=True, **options)


def jitable(function: Any, **options: Any) -> Any:
    """`register_jitable`, for a function that counts no references."""
    return numba.extending.register_jitable(_nrt=False, no_cfunc_wrapper=True, **options)(function)


def use_plain_cache(dispatcher: Any, suffix: str = "") -> None:
    """As `cache=True` does, if a folder can be written. `suffix` goes into the files' names."""
    function = dispatcher.py_func
    name = function.__qualname__
    function.__qualname__ = name + suffix
    with suppress(RuntimeError):  # no folder can be written
        dispatcher.enable_caching()
    function.__qualname__ = name
    # A full disk need only cost the next process a compilation.
    _surround(getattr(dispatcher, "_cache", None), "save_overload", lambda: suppress(OSError))


def replace_cache_files(dispatcher: Any, files: Callable[[Path, object], object]) -> bool:
    """Keep a plain cache in our own files. False if there is none of a kind that we know.

    `files` gets a path that is unique to the function, and a stamp that changes with its source
    file. It returns an object with `load(key)`, which gives None for a miss, and `save(key, code)`.
    """
    try:
        cache = dispatcher._cache
        stem = Path(cache.cache_path, cache._impl.filename_base)
        stamp = cache._impl.locator.get_source_stamp()
        methods = {
            name: list(inspect.signature(method).parameters)
            for name, method in inspect.getmembers(cache._cache_file, inspect.ismethod)
            if not name.startswith("_")
        }
    except (AttributeError, TypeError):
        return False
    if is_known := methods == _KNOWN_METHODS:
        cache._cache_file = files(stem, stamp)
    return is_known


def surround_compilation(dispatcher: Any, context: _Context) -> None:
    """Compile, or load from the cache, each variant of a jitted function inside `context()`."""
    _surround(dispatcher, "compile", context)


def _surround(owner: Any, name: str, context: _Context) -> None:
    """Run a method of this object inside `context()`, if this release has that method."""
    if (method := getattr(owner, name, None)) is None:
        return

    def in_context(*arguments: Any, **options: Any) -> Any:
        with context():
            return method(*arguments, **options)

    setattr(owner, name, in_context)


def element_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """For an intrinsic: where an element of a contiguous array lies, counted as if it were flat."""
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def call_llvm(builder: Any, name: str, result_type: Any, arguments: list[Any]) -> Any:
    """For an intrinsic: call one of LLVM's own."""
    signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)
