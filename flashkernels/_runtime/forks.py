"""What lets a forked process, such as a worker of `multiprocessing.Pool`, use the library."""

import os

import torch

from flashkernels._runtime import torch_internals

_SOFT_PAUSE = 1  # OpenMP's omp_pause_soft


def end_openmp_threads() -> None:
    """End the threads that torch keeps for this one. Its next large operation starts new ones."""
    pause = torch_internals.openmp_function("omp_pause_resource_all")
    if pause is not None:
        pause(_SOFT_PAUSE)


def cuda_is_usable() -> bool:
    """CUDA does not survive a fork, so the child of a process that used it computes on the CPU."""
    is_lost = not torch.compiler.is_compiling() and torch_internals.cuda_was_forked()
    return not is_lost and torch.cuda.is_available()


def prepare_for_forks() -> None:
    """A child inherits OpenMP's list of threads but not the threads, and would wait for ever."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=end_openmp_threads)
