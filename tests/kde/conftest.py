from importlib.util import find_spec
from unittest import mock

import pytest
import torch


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """A test runs with the library's defaults, under which small GPU calls take one launch.

    Its inputs stand for large ones too. So if any took that tier, the test runs again without it,
    unless it is about one tier in particular.
    """
    if not find_spec("triton") or pyfuncitem.get_closest_marker("own_tiers"):
        return (yield)
    from flashkernels._pairs.sums.gpu import one_launch

    applies, taken = one_launch.applies, []

    def watched(problem):
        taken.append(applies(problem))
        return taken[-1]

    with mock.patch.object(one_launch, "applies", watched):
        result = yield
    if any(taken):
        torch.manual_seed(0)
        with mock.patch.object(one_launch, "MOST_PAIRS", 0):
            pyfuncitem.runtest()
    return result
