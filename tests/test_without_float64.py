"""Every family on a stand-in for Apple's GPUs, which have no float64 and no back end of ours."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from flashkernels import DictionaryMatcher, kde
from flashkernels._runtime import devices

pytestmark = pytest.mark.filterwarnings("ignore:flashkernels computes on the CPU")
STAND_IN = torch.device("meta")
DOUBLES = (torch.float64, torch.complex128)


class OnStandIn(torch.Tensor):
    @staticmethod
    def __new__(cls, held):
        assert held.dtype not in DOUBLES, "this device has no float64"
        tensor = cls._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=STAND_IN
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise AssertionError("StandIn is not active")

    __torch_function__ = torch._C._disabled_torch_function_impl


class StandIn(TorchDispatchMode):
    """Computes on the CPU what is asked of the stand-in."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        from_it = any(isinstance(x, OnStandIn) for x in tree_leaves(args))
        assert not (from_it and kwargs.get("dtype") in DOUBLES), "this device has no float64"
        to_it = from_it if kwargs.get("device") is None else kwargs["device"] == STAND_IN
        if operator is torch.ops.aten.copy_.default:
            to_it = isinstance(args[0], OnStandIn)
        if kwargs.get("device") == STAND_IN:
            kwargs["device"] = "cpu"
        result = operator(*tree_map_only(OnStandIn, lambda x: x.held, args), **kwargs)
        return tree_map_only(torch.Tensor, OnStandIn, result) if to_it else result


def with_gradients(function, *arguments):
    leaves = [x.detach().requires_grad_() for x in arguments]
    result = function(*leaves)
    return [result.detach(), *torch.autograd.grad(result.sum(), leaves)]


def matched(*arguments, mask=None, **options):
    return list(
        vars(DictionaryMatcher(*arguments[:2], **options).match(arguments[2], mask)).values()
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda x, w: [kde.log_density(x, x, "silverman", weights=w), kde.leave_one_out(x, w[:3])],
        lambda x, w: [kde.density(x, x, 1.0), kde.score(x, x, 1.0, precision="float64")],
        lambda x, w: [kde.debias(x, 1.0), kde.debias(x + 1e6, 1.0), kde.debias(x.long(), 1.0)],
        lambda x, w: [kde.compat.gaussian_kde_triton_nd(x, x, 1.0, device=x.device)],
        lambda x, w: with_gradients(lambda x, w: kde.log_density(x, x, w[0], weights=w), x, w),
        lambda x, w: with_gradients(lambda x, w: kde.leave_one_out(x, 1.0, weights=w), x, w),
        lambda x, w: with_gradients(lambda x: kde.density(np.eye(3), x, 1.0), x),
        lambda x, w: matched(x, w, x, rank=2),
        lambda x, w: matched(x, w.long(), (9 * x).int(), mask=w > 0.5),
        lambda x, w: [DictionaryMatcher(x, rank=2).compress(x)],
    ],
)
def test_only_double_results_stay_on_the_cpu(monkeypatch, call):
    monkeypatch.setattr(devices, "_WITHOUT_FLOAT64", (STAND_IN.type,))
    arguments = torch.randn(20, 3), torch.rand(20)
    expected = call(*arguments)
    with StandIn():
        results = call(*(x.to(STAND_IN) for x in arguments))
    found = tree_map_only(OnStandIn, lambda x: x.held, results)
    torch.testing.assert_close(found, expected, equal_nan=True)
    if not any(x.dtype in DOUBLES for x in expected):
        assert {x.device for x in results} == {STAND_IN}
