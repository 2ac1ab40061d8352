"""A driver with which Triton compiles for any GPU, and records launches in place of running them.

Use it in a process apart from the tests, whose Triton is the interpreter.
"""

from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget

STREAM, FUNCTION = 7, 11  # stand for CUDA's handles


def install(architecture):
    """Returns the kernels that Triton will load, and the arguments of every launch."""
    loaded, launches = [], []

    def launcher(source, metadata):
        loaded.append(SimpleNamespace(function=source.fn.fn, metadata=metadata))
        return lambda *arguments: launches.append(arguments)

    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device: STREAM,
            get_current_target=lambda: GPUTarget("cuda", architecture, 32),
            launcher_cls=launcher,
            utils=SimpleNamespace(
                get_device_properties=lambda device: {"max_shared_mem": 1 << 30},
                load_binary=lambda *_: (object(), FUNCTION, 0, 0, 1024),
                unload_module=lambda module: None,
            ),
        )
    )
    return loaded, launches
