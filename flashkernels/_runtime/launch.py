"""Triton launches with little work on the host.

An ordinary launch inspects every argument to choose a compiled variant, which takes several times
as long as a small kernel runs. Here no variant depends on a size or on an address, so the choice is
one dictionary look-up, and only a variant's first launch is an ordinary one.
"""

import inspect
from collections.abc import Callable, Hashable
from functools import partial
from itertools import count
from types import CodeType, FunctionType
from typing import Any

import triton

from flashkernels._runtime.compile_notice import compiling
from flashkernels._runtime.triton_internals import (
    INTERPRETED,
    DirectLaunch,
    direct_launch,
    naming_missing_tools,
    tolerant_cache,
)

# A kernel's `launch` is written out for its own parameters, as a dataclass's `__init__` is. Loops
# over the arguments would take as long as the launch itself.
_LAUNCH = """
def launch(_grid, /, *, {parameters}):
    _device = {first}.get_device()
    _key = (_device, _fixed, {variant})
    if _direct := _variants.get(_key):
        _direct(_grid, _device, ({values},))
    else:
        _ordinary_launch(_key, _grid, ({names},), {options})
"""
_OPTIONS = {"num_warps": 4, "num_stages": 3, "maxnreg": None}
_COUNTER = count()


class Launcher:
    """A Triton kernel whose parameters are pointers, descriptors, sizes, reals, then constexprs.

    `launch(grid, **arguments)` runs it on the current stream. Every argument goes by name, and so
    may `num_warps`, `num_stages` and `maxnreg`. Pointers are tensors, of which all but the first
    may be None. The caller makes their device the current one, with `devices.on_device_of`.
    """

    launch: Callable[..., None]

    def __init__(
        self, function: Any, sizes: list[str], unaligned: list[str], descriptors: list[str],
        reals: list[str],
    ) -> None:  # fmt: skip
        parameters = inspect.signature(function).parameters.values()
        constexprs = [x.name for x in parameters if x.annotation is triton.language.constexpr]
        names = [x.name for x in parameters]
        others = descriptors + sizes + reals
        pointers = [name for name in names if name not in others + constexprs]
        if names != pointers + others + constexprs:
            raise TypeError(f"{function.__name__} must take pointers, {others}, then constexprs")

        self.function = function
        self._jitted = triton.jit(
            function, do_not_specialize=sizes, do_not_specialize_on_alignment=unaligned
        )
        self._variants: dict[Hashable, DirectLaunch | None] = {}
        self._names, self._pointers, self._sizes = names, pointers, sizes
        self._descriptors, self._reals = descriptors, reals
        self._code: dict[frozenset[str], CodeType] = {}
        self._numbers: dict[Hashable, int] = {}  # for each variant of the fixed arguments
        self.launch = self.fixing()

    def fixing(self, **fixed: Any) -> Callable[..., None]:
        """A `launch` that takes only the other arguments, and so less time. No pointer is fixed."""
        if (names := frozenset(fixed)) not in self._code:
            self._code[names] = self._written_without(names)
        variant = frozenset((x, y >> 31 if x in self._sizes else y) for x, y in fixed.items())
        scope: dict[str, Any] = dict(fixed, _variants=self._variants)
        scope["_ordinary_launch"] = self._ordinary_launch
        scope["_fixed"] = self._numbers.setdefault(variant, next(_COUNTER))
        exec(self._code[names], scope)
        launch: Callable[..., None] = scope["launch"]
        return launch

    def _written_without(self, fixed: frozenset[str]) -> CodeType:
        def as_key(name: str) -> str:
            if name in self._pointers:
                return f"None if {name} is None else {name}.dtype"
            if name in self._descriptors:
                return f"{name}.base.dtype, *{name}.block_shape"
            return f"{name} >> 31" if name in self._sizes else name

        free = [name for name in (*self._names, *_OPTIONS) if name not in fixed]
        addresses = [f"None if {name} is None else {name}.data_ptr()" for name in self._pointers]
        source = _LAUNCH.format(
            parameters=", ".join(f"{x}={_OPTIONS[x]}" if x in _OPTIONS else x for x in free),
            names=", ".join(self._names),
            options=", ".join(f"{x}={x}" for x in _OPTIONS),
            first=self._names[0],
            variant=", ".join(as_key(name) for name in free if name not in self._reals),
            values=", ".join(addresses + self._names[len(addresses) :]),
        )
        return compile(source, "<launch>", "exec")

    def _ordinary_launch(
        self, key: Hashable, grid: tuple[int, int], arguments: tuple[Any, ...], **options: int
    ) -> None:
        # The kernels' speed rests on fused multiply-adds, which not every release allows unasked.
        launch = partial(self._jitted[grid], *arguments, **options, enable_fp_fusion=True)
        if key in self._variants:  # this Triton allows no direct launch
            launch()
            return
        with compiling(), naming_missing_tools(), tolerant_cache():
            compiled = launch()
        self._variants[key] = direct_launch(compiled)


def kernel(
    sizes: str, unaligned: str = "", descriptors: str = "", reals: str = ""
) -> Callable[[Any], Launcher]:
    """In place of `triton.jit`. Name the sizes, and each pointer that is not a whole allocation.

    A size is an integer whose value compiles nothing, beyond the choice of 32 or 64 bits. A real is
    a float, which the kernel gets as a float32.
    """
    return lambda function: Launcher(
        function, sizes.split(), unaligned.split(), descriptors.split(), reals.split()
    )


def in_triton(function: Any, **replaced: Any) -> Any:
    """A plain function's source as a Triton one, with those of its module that it calls.

    The module's numbers become constexprs, as does any parameter with a name in capitals. Its only
    annotation may be `Any`. Other globals can be `replaced`.
    """
    scope = (
        function.__globals__
        | replaced
        | {"tl": triton.language, "Any": triton.language.constexpr(0)}
    )
    for name, value in scope.items():
        if isinstance(value, int | float) and not INTERPRETED:  # where they work as they are
            scope[name] = triton.language.constexpr(value)
        elif isinstance(value, FunctionType) and value.__globals__ is function.__globals__:
            copy = FunctionType(value.__code__, scope)
            copy.__annotations__ = dict.fromkeys(
                filter(str.isupper, value.__annotations__), triton.language.constexpr
            )
            scope[name] = triton.jit(copy)
    return scope[function.__name__]


def cdiv(total: int, size: int) -> int:
    """For the host, where `triton.cdiv` takes almost as long as a launch."""
    return -(-total // size)


def next_power_of_2(total: int) -> int:
    """Likewise."""
    return 1 << (total - 1).bit_length()
