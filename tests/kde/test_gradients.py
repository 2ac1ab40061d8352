"""Gradients against autograd through the reference, to 1e-3 of each one's norm in float32."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.autograd.functional import hessian, hvp, jvp

from flashkernels import kde
from flashkernels.kde import reference
from flashkernels.kde._explain import explained
from tests.conftest import HAS_GPU
from tests.kde.contract import mixture
from tests.kde.operations import Operations

NAMES = ("data", "queries", "bandwidth", "weights")


def gradients(function, arguments, wanted, incoming):
    leaves = {
        name: value.clone().requires_grad_(name in wanted) for name, value in arguments.items()
    }
    result = function(**leaves)
    return torch.autograd.grad(result, [leaves[name] for name in wanted], incoming.to(result))


def check(arguments, wanted, precision, incoming=None, function="log_density", ours=None):
    rows = arguments.get("queries", arguments["data"])
    incoming = torch.randn(len(rows)) if incoming is None else incoming
    ours = ours or getattr(kde, function)
    found = gradients(lambda **x: ours(**x, precision=precision), arguments, wanted, incoming)
    wide = {name: value.double() for name, value in arguments.items()}
    expected = gradients(getattr(reference, function), wide, wanted, incoming)
    for name, result, right in zip(wanted, found, expected, strict=True):
        assert (result.shape, result.dtype) == (right.shape, arguments[name].dtype)
        error = (result - right).norm() / right.norm()
        assert error <= (1e-9 if precision == "float64" else 1e-3), f"{name} errs by {error:.2g}"


def benchmark(d, device, form=0, dtype=torch.float32):
    h = 0.4 * d**0.4 * torch.ones(())
    if form:
        h = h * (0.7 + torch.rand(d))
    if form == 2:
        h = (0.7 * torch.eye(d) + 0.3) * h.outer(h)
    arrays = mixture(140, d), mixture(70, d), h, 0.1 + torch.rand(140)
    return {name: x.to(device, dtype) for name, x in zip(NAMES, arrays, strict=True)}


@pytest.mark.parametrize("form", [0, 1, 2], ids=["number", "axes", "matrix"])
@pytest.mark.parametrize(("d", "precision"), [(1, "float32"), (3, "float64"), (17, "float32")])
def test_all_gradients(device, d, precision, form):
    check(benchmark(d, device, form, getattr(torch, precision)), NAMES, precision)


@pytest.mark.parametrize(("d", "form"), [(4, 0), (4, 1), (1, 2)])
@pytest.mark.parametrize("name", NAMES)
def test_one_gradient_of_a_sum(device, name, d, form):
    arguments = benchmark(d, device, form)
    if name != "weights":
        del arguments["weights"]
    check(arguments, [name], "float32", -torch.ones(70))


@pytest.mark.parametrize("d", [1, 4])
@pytest.mark.parametrize("case", ["outliers", "tails", "narrow", "timestamps"])
def test_hard_inputs(device, d, case):
    arguments = benchmark(d, device, 1, torch.float64)
    data, queries = arguments["data"], arguments["queries"]
    if case == "outliers":
        data[0], data[70], data[71], queries[:2] = 1e12, -3e4, 90, data.new_tensor([[-3e4], [91]])
    elif case == "tails":
        queries[:6] *= data.new_tensor([[5], [10], [30], [60], [100], [1000]])
    elif case == "narrow":
        data[:70, 0] += 300
        queries[:35, 0] += 300
    else:
        data += 1.7e9
        queries += 1.7e9
    # A far query's gradient is large, and must not hide what it does to the others'.
    check(arguments, NAMES, "float32", torch.randn(70) * torch.logspace(-9, 0, 70) ** 0.5)
    check(arguments, NAMES, "float32", (torch.arange(70) >= 6).float())


@pytest.mark.parametrize(("d", "form"), [(2, 0), (4, 1)])
def test_leave_one_out(device, d, form):
    arguments = benchmark(d, device, form)
    del arguments["queries"]
    arguments["data"][9] += 25
    wanted = ["data", "bandwidth", "weights"]
    check(arguments, wanted, "float32", function="leave_one_out")
    check(arguments, wanted, "float32", torch.ones(140), function="leave_one_out")


def test_against_finite_differences():
    data, queries, weights = (torch.rand(n).double().requires_grad_() for n in (5, 3, 5))
    h = torch.tensor([0.4], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda x, q, h, w: kde.density(x, q, h, weights=w), (data, queries, h, weights)
    )


def test_a_sample_without_weight_has_a_gradient_for_it():
    weights = torch.tensor([1.0, 0.0], requires_grad=True)
    kde.log_density([0, 2], [2], 1.0, weights=weights).backward()
    assert weights.grad.tolist() == pytest.approx([0, torch.e**2 - 1], abs=1e-6)


def test_no_queries_and_no_incoming_gradient(device):
    arguments = benchmark(2, device, 1)
    empty = arguments | {"queries": arguments["queries"][:0]}
    for given, incoming in [(empty, torch.ones(0)), (arguments, torch.zeros(70))]:
        assert not any(g.any() for g in gradients(kde.log_density, given, NAMES, incoming))


@pytest.mark.parametrize("value", [torch.inf, torch.nan])
def test_an_incoming_gradient_that_overflowed_shows(device, value):
    incoming = torch.ones(70).index_fill(0, torch.tensor(3), value)
    found = gradients(kde.log_density, benchmark(4, device), NAMES, incoming)
    assert not any(gradient.isfinite().all() for gradient in found)


def stages(arguments, incoming):
    with torch.autograd.set_multithreading_enabled(False):  # only this thread's are recorded
        return explained(lambda: gradients(kde.log_density, arguments, NAMES, incoming)).stages


def test_the_benchmark_takes_two_sweeps(device):
    forward, backward = stages(benchmark(16, device), torch.ones(70))
    assert (forward.kept, backward.kept) == (70, 140)
    assert forward.arithmetic == backward.arithmetic != "float64"


@pytest.mark.own_tiers
@pytest.mark.parametrize("distance", [50, 1e4])
def test_one_far_query_leaves_the_others_in_float32(device, distance):
    arguments = benchmark(4, device)
    arguments["queries"][0] += distance
    arguments["data"][0] += distance  # so that the query is far from the centre, but not deep
    backward = [x for x in stages(arguments, torch.ones(70)) if x.queries == 140]
    assert backward[0].arithmetic != "float64"
    assert backward[0].kept >= 139
    check(arguments, NAMES, "float32", torch.ones(70))


@pytest.mark.own_tiers
@pytest.mark.parametrize(("wanted", "most"), [(NAMES[:3], 39), (NAMES[:1], 27), (NAMES[1:2], 17)])
def test_a_small_call_takes_few_operations(device, wanted, most):
    given = benchmark(8, device)
    leaves = [given[name].requires_grad_(name in wanted) for name in NAMES[:3]]

    def call():
        torch.autograd.grad(kde.log_density(*leaves).sum(), [given[name] for name in wanted])

    call()
    with Operations(in_sweeps=False) as seen:
        call()
    assert len(seen.names) <= most, seen.names
    assert len(seen.waits) <= 1  # for the bandwidth


def test_under_the_compiler():
    torch.compiler.reset()  # since earlier tests' graphs count towards its limit
    device, backend = ("cuda", "inductor") if HAS_GPU else ("cpu", "aot_eager")
    options = {"fullgraph": True, "backend": backend}
    compiled = torch.compile(kde.log_density, **options)
    for d, form in [(4, 0), (3, 2)]:
        check(benchmark(d, device, form), NAMES, "float32", ours=compiled)
    data, queries = mixture(50, 2, device), mixture(9, 2, device)
    given, loo = (
        {"data": data, "bandwidth": torch.ones(2)},
        torch.compile(kde.leave_one_out, **options),
    )
    check(given, list(given), "float32", function="leave_one_out", ours=loo)

    def others(x):
        return (
            kde.log_density(x, queries, 0.3, laplace=True),
            kde.density(x, queries, "covariance", kernel="cosine"),
            kde.leave_one_out(x, [0.3, 1], weights=x[:, 0].abs()),
        )

    torch.testing.assert_close(torch.compile(others, **options)(data), others(data))


def test_new_sizes_and_bandwidths_compile_nothing():
    compiler = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(kde.leave_one_out, backend=compiler, fullgraph=True, dynamic=True)
    for n in (5, 6, 7):
        data = mixture(n, 2)
        torch.testing.assert_close(compiled(data, n / 9), kde.leave_one_out(data, n / 9))
    assert compiler.frame_count == 1


def test_debiasing_breaks_the_graph_cleanly():
    def sd_kde(x):
        return kde.log_density(kde.debias(x, 0.5), x, 0.5)

    data = mixture(70, 3)
    torch.testing.assert_close(torch.compile(sd_kde, backend="aot_eager")(data), sd_kde(data))


def test_the_operators_describe_themselves():
    arguments, needs, ops = benchmark(3, "cpu", 1).values(), [True] * 4, torch.ops.flashkernels
    forward = (*arguments, "float32", "auto", False, None, needs)
    g, *saved = ops.kde_forward(*forward)
    for operator, given in [
        (ops.kde_forward, forward),
        (ops.kde_backward, (g, saved, *arguments, "float32", "auto", False, needs)),
        (
            ops.kde_signed_log,
            (*forward[:6], "gaussian", True, False, torch.float64),
        ),
        (ops.kde_select, (forward[0], None, "covariance", "gaussian", "auto")),
    ]:
        assert set(torch.library.opcheck(operator, given).values()) == {"SUCCESS"}


def test_what_has_no_gradient_says_so():
    x = torch.rand(5, requires_grad=True)
    for options in ({"kernel": "tophat"}, {"laplace": True}):
        with pytest.raises(NotImplementedError, match="gradients need kernel='gaussian'"):
            kde.log_density(x, x, 1.0, **options)
    with pytest.raises(NotImplementedError, match="debias has no gradients"):
        kde.debias(x.detach(), bandwidth=x[0])
    with pytest.raises(ValueError, match="bandwidth must be positive"):
        kde.log_density(x, x, -1.0)


POINTS = torch.tensor([[0.0], [1.0]])
OF_ONE_NUMBER = [
    lambda t: kde.log_density(POINTS, t, 1.0),
    lambda t: kde.density(t, POINTS, 1.0),
    lambda t: kde.leave_one_out(POINTS, t),
    lambda t: kde.log_density(POINTS, POINTS[:1], 1.0, weights=t.expand(2).cumsum(0)),
]


def penalty(function, t):
    (gradient,) = torch.autograd.grad(function(t.requires_grad_()), t, create_graph=True)
    (gradient.square().sum() + t.sum()).backward()


@pytest.mark.parametrize("function", OF_ONE_NUMBER)
@pytest.mark.parametrize(
    "twice",
    [hessian, penalty, lambda f, t: jvp(f, t, t), lambda f, t: hvp(f, t, t)],
)
def test_a_second_derivative_is_refused(function, twice):
    with pytest.raises(NotImplementedError, match="second derivative"):
        twice(lambda t: function(t).sum(), torch.tensor([0.3]))


def test_a_compiled_call_gives_no_false_derivative():
    torch.compiler.reset()
    backend = "inductor" if HAS_GPU else "aot_eager"
    function, t = OF_ONE_NUMBER[0], torch.tensor([0.3])
    with pytest.raises(RuntimeError, match=r"second derivative|double backward"):
        penalty(torch.compile(function, backend=backend), t.clone())
    with pytest.raises(RuntimeError, match="forward-mode"):
        torch.compile(lambda t: torch.func.jvp(function, (t,), (t,)), backend=backend)(t)


def test_a_gradient_with_a_graph_is_still_right():
    t = torch.tensor([0.3], requires_grad=True)
    (gradient,) = torch.autograd.grad(OF_ONE_NUMBER[0](t), t, create_graph=True)
    assert gradient.item() == pytest.approx(reference.score(POINTS, t[None], 1.0).item(), rel=1e-4)


@pytest.mark.parametrize(
    "function", [*OF_ONE_NUMBER, lambda t: kde.score(POINTS, t, 1.0), lambda t: kde.debias(t, 1.0)]
)
def test_forward_mode_and_transforms_are_refused(function):
    t = torch.tensor([0.3])
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        function(forward_ad.make_dual(t, t))
    for transform in (torch.func.jacfwd, torch.func.jacrev):
        with pytest.raises(NotImplementedError, match=r"torch\.func"):
            transform(function)(t)
