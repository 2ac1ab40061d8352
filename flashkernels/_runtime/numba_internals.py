"""Every use of Numba's private API. tests/runtime fails if a release changes one of them."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.core import caching, cgutils, codegen, serialize

dumps = serialize.dumps  # `pickle.dumps`, for what Numba compiles


def has_cpu_feature(name: str) -> bool:
    return f"+{name}" in codegen.get_host_cpu_features()


def njit(*function: Any, counts_references: bool, **options: Any) -> Any:
    """`numba.njit`. Code that counts no references cannot allocate arrays."""
    return numba.njit(*function, _nrt=counts_references, **options)


def replace_cache_files(dispatcher: Any, files: Callable[[Path, object], object]) -> None:
    """Cache a jitted function in Numba's usual folder, if one can be written, in our own files.

    `files` gets a path that is unique to the function, and a stamp that changes with its source
    file. It returns an object with `load(key)`, which gives None for a miss, and `save(key, code)`.
    """
    try:
        cache = _Cache(dispatcher.py_func)
    except RuntimeError:  # no folder can be written
        return
    stem = Path(cache.cache_path, cache._impl.filename_base)
    cache._cache_file = files(stem, cache._impl.locator.get_source_stamp())
    dispatcher._cache = cache


class _Cache(caching.FunctionCache):
    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk need only cost the next process a compilation
            super().save_overload(signature, compiled)


def surround_compilation(
    dispatcher: Any, context: Callable[[], AbstractContextManager[Any]]
) -> None:
    """Compile, or load from the cache, each variant of a jitted function inside `context()`."""
    compile_variant = dispatcher.compile

    def compile_in_context(signature: Any) -> Any:
        with context():
            return compile_variant(signature)

    dispatcher.compile = compile_in_context


def element_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """For an intrinsic: where an element of a contiguous array lies, counted as if it were flat."""
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def call_llvm(builder: Any, name: str, result_type: Any, arguments: list[Any]) -> Any:
    """For an intrinsic: call one of LLVM's own."""
    signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)
