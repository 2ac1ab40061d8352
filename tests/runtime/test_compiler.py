"""Our changes to how Numba compiles a kernel, which rest on its private API."""

import gc
import sys

import numba
import numpy as np
import pytest
from numba.core import codegen, compiler, event

from flashkernels._runtime import numba_internals
from flashkernels._runtime.jit import subroutine


def kernel(function, allocates=False, **options):
    """With no cache, so that it always compiles."""
    return numba_internals.njit(function, allocates, error_model="numpy", **options)


def test_what_we_replace_is_still_numbas():
    for name in ("_optimize_functions", "_optimize_final_module", "_finalize_final_module"):
        assert hasattr(codegen.JITCodeLibrary, name)
    state = compiler.StateDict(flags=compiler.Flags(), func_ir=None)
    passes = compiler.DefaultPassBuilder.define_nopython_pipeline(state).passes
    assert set(numba_internals._SKIPPED_PASSES) <= {x.name() for x, _ in passes}


def test_a_subroutine_is_compiled_once_and_only_into_its_kernel():
    @subroutine
    def double(x):
        return 2 * x

    @subroutine
    def quadruple(x):
        return double(double(x))

    octuple = kernel(lambda x: double(quadruple(x)), nogil=True)
    with event.install_recorder("numba:compile") as recorder:
        assert octuple(3) == 24
    compiled = [x.data["dispatcher"] for _, x in recorder.buffer if x.is_start]
    (own,) = (x for x in compiled if x.py_func is double)
    (variant,) = own.overloads.values()
    assert not variant.library.get_pointer_to_function(variant.fndesc.llvm_func_name)
    assert "optnone" in octuple.inspect_llvm(octuple.signatures[0])  # of its entry from Python


def test_a_strict_kernel_shares_no_subroutine_with_one_that_may_reorder():
    @subroutine
    def rounded_by(x, large):
        return (x + large) - large

    reordered, strict = (kernel(lambda x, y: rounded_by(x, y), fastmath=x) for x in (True, False))
    assert [reordered(1.0, 1e30), strict(1.0, 1e30)] == [1, 0]


def test_a_kernel_that_allocates_keeps_no_reference():
    values = np.ones(3)
    before = sys.getrefcount(values)
    assert kernel(lambda x: (x[1:] + np.ones(2)).sum(), allocates=True)(values) == 4
    assert sys.getrefcount(values) == before


@pytest.mark.parametrize("was_collecting", [True, False])
def test_the_garbage_collector_is_left_as_it_was(was_collecting):
    (gc.enable if was_collecting else gc.disable)()
    try:
        with pytest.raises(numba.TypingError):
            kernel(lambda x: x.no_such_field)(1)
        assert gc.isenabled() == was_collecting
    finally:
        gc.enable()
