"""Several ranks, on loopback."""

import socket

import pytest

from flashkernels import kde
from tests.conftest import HAS_GPU
from tests.processes import run_python

needs_a_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")


@pytest.mark.parametrize(
    ("backend", "ranks"), [("gloo", 3), pytest.param("nccl", 1, marks=needs_a_gpu)]
)
def test_every_rank_gets_the_whole_answer_or_the_same_error(backend, ranks):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    printed = run_python(
        "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1",
        f"--master-port={port}", "-m", "tests.runtime.in_a_group", backend,
        GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo",
    )  # fmt: skip
    assert printed.count("agrees") == ranks


def test_what_is_no_group():
    with pytest.raises(ValueError, match="must be a process group"):
        kde.density([0], [0], 1, group=True)
