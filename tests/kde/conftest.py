from unittest import mock

import pytest
import torch

from flashkernels._pairs.sums import profiles, run

AS_IF_LARGE = profiles.GPU._replace(stage=0)


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """A test runs with the library's defaults, under which small GPU calls take no products.

    Its inputs stand for large ones too. So if that changed any plan, the test runs again as if a
    stage cost nothing to start, unless it is about one plan in particular.
    """
    if pyfuncitem.get_closest_marker("own_tiers"):
        return (yield)
    plan_for, changed = run.plan_for, []

    def watched(problem, profile):
        plan = plan_for(problem, profile)
        if profile is profiles.GPU and plan.survey is None and not changed:
            if plan_for(problem, AS_IF_LARGE).stages[0] != plan.stages[0]:
                changed.append(plan)
        return plan

    with mock.patch.object(run, "plan_for", watched):
        result = yield
    if changed:
        torch.manual_seed(0)
        # Not a forced profile, which would also hold for the test's calls on a CPU.
        with mock.patch.object(profiles, "GPU", AS_IF_LARGE):
            pyfuncitem.runtest()
    return result
