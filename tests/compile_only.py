"""Compile a family's kernels for one architecture as the launchers call them, with no GPU.

Run as `python -m tests.compile_only kde 89`, apart from the tests, whose Triton is the interpreter.
"""

import json
import sys
from importlib import import_module
from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget

from flashkernels._runtime import devices


def compile_for(architecture):
    """Make every launch compile only; the dict that gathers the kernels by hash."""
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", architecture, 32),
        )
    )
    run, kernels = triton.JITFunction.run, {}

    def compile_only(self, *args, warmup, **kwargs):
        kernel = run(self, *args, warmup=True, **kwargs)
        kernels[kernel.hash] = kernel

    triton.JITFunction.run = compile_only
    return kernels


if __name__ == "__main__":
    family, architecture = sys.argv[1:]
    compiled = compile_for(int(architecture))
    devices.uses_triton = lambda device: True
    launch_all = import_module(f"tests.{family}.launches").launch_all
    launch_all(4096, 512)
    count = len(compiled)
    for sizes in [(1, 1), (77, 3), (5001, 1024)]:
        launch_all(*sizes)
    report = {
        "shared_bytes": [kernel.metadata.shared for kernel in compiled.values()],
        "recompiled": len(compiled) - count,
    }
    print(json.dumps(report))
