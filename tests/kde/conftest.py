from contextlib import ExitStack
from unittest import mock

import pytest
import torch

from flashkernels._pairs.sums import plan, profiles, run

AS_IF_LARGE = profiles.GPU._replace(stage=0)


@pytest.fixture
def force():
    """`plan.forced`, until the test ends."""
    with ExitStack() as stack:
        yield lambda **choices: stack.enter_context(plan.forced(**choices))


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """A test runs with the library's defaults, under which small GPU calls take no products.

    Its inputs stand for large ones too. So if that changed any plan, the test runs again as if a
    stage cost nothing to start, unless it is about one plan in particular.
    """
    if pyfuncitem.get_closest_marker("own_tiers"):
        return (yield)
    plan_for, changed = run.plan_for, []

    def watched(problem, profile, *tried):
        chosen = plan_for(problem, profile, *tried)
        is_by_shape = profile is profiles.GPU and not (chosen.survey or tried or changed)
        if is_by_shape and plan_for(problem, AS_IF_LARGE).stages[0][:2] != chosen.stages[0][:2]:
            changed.append(chosen)
        return chosen

    with mock.patch.object(run, "plan_for", watched):
        result = yield
    if changed:
        torch.manual_seed(0)
        # Not a forced profile, which would also hold for the test's calls on a CPU.
        with mock.patch.object(profiles, "GPU", AS_IF_LARGE):
            pyfuncitem.runtest()
    return result
