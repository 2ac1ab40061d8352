"""What lets TorchRec's code and `torch.fx` take our containers. We never import TorchRec.

A method of a traced container is one node of a symbolic trace. A static method has no such
container, so whatever it decides from its arguments lies in a function marked `torch.fx.wrap`.
A pickled trace holds those functions' names.
"""

import inspect
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import MethodType, ModuleType
from typing import Any

from torch.fx import Node, Proxy, Tracer

_MODULE = "torchrec.sparse.jagged_tensor"


class Traceable(type):
    """The metaclass with which making a container of proxies is one node of a symbolic trace."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        for argument in (*args, *kwargs.values()):
            # Inverse indices are a tuple that ends in their tensor.
            held = argument[-1] if type(argument) is tuple and argument else argument
            if isinstance(held, Proxy):
                return held.tracer.create_proxy("call_function", cls, args, kwargs)
        return super().__call__(*args, **kwargs)

    @property
    def __signature__(cls) -> inspect.Signature:
        """The constructor's, where `help` and `inspect` would show that of `__call__`."""
        return inspect.signature(MethodType(cls.__init__, cls))  # type: ignore[misc]


def constant_node(container: Any, tracer: Tracer) -> Node:
    """For a container of real tensors in a symbolic trace: a node that makes it from them."""
    kind, arguments = container.__reduce__()
    return tracer.create_proxy("call_function", kind, arguments, {}).node


def stand_in(*containers: type) -> None:
    """Make each a virtual subclass of TorchRec's class of that name, now or when it is imported.

    Its helpers test `isinstance`: `kjt_is_equal` would be False for a container and itself, and the
    training pipelines would refuse it.
    """

    def register(module: ModuleType) -> None:
        for container in containers:
            if hasattr(theirs := getattr(module, container.__name__, None), "register"):
                theirs.register(container)  # type: ignore[union-attr]

    class Loader(SourceFileLoader):
        def exec_module(self, module: ModuleType) -> None:
            super().exec_module(module)
            register(module)

    class Finder:
        @staticmethod
        def find_spec(name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
            spec = PathFinder.find_spec(name, path) if name == _MODULE else None
            if spec is None or type(spec.loader) is not SourceFileLoader:
                return None
            spec.loader = Loader(name, spec.loader.path)
            return spec

    if _MODULE in sys.modules:
        register(sys.modules[_MODULE])
    else:
        sys.meta_path.insert(0, Finder)


def missing(container: object, name: str) -> AttributeError:
    """For an attribute that TorchRec's code may be asking for."""
    message = f"{type(container).__name__!r} object has no attribute {name!r}"
    if name.startswith(("_", "dist_")) and not name.startswith("__"):
        message += ": code that needs TorchRec's own container takes batch.to_torchrec()"
    return AttributeError(message, name=name, obj=container)
