import json

import pytest

from tests.processes import run_python

pytest.importorskip("triton")

# By architecture: the most shared memory that a block may have, in KiB.
SHARED_KIB = {80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 103: 227, 120: 99}
# CI takes the tightest of those for every family, and the later tensor cores where they are used
# the most. The other pairs run on request.
FAMILIES = {"gkr": (89,), "jagged": (89,), "kde": (89, 90), "matching": (89, 100)}


@pytest.mark.parametrize(
    ("family", "architecture", "shared_kib"),
    [
        pytest.param(family, *gpu, marks=() if gpu[0] in in_ci else pytest.mark.more_gpus)
        for family, in_ci in FAMILIES.items()
        for gpu in SHARED_KIB.items()
    ],
)
def test_every_kernel_fits_and_compiles_once(family, architecture, shared_kib):
    """Triton itself refuses to load a kernel that overflows Blackwell's tensor memory."""
    words = "-m", "tests.compile_only", family, architecture
    report = json.loads(run_python(*words, timeout=1800, TRITON_DISABLE_LINE_INFO="1"))
    assert 0 < max(report["shared_bytes"]) <= shared_kib * 1024
    assert report["never_compiled"] == []
    assert report["without_their_product"] == []
    assert report["recompiled"] == 0
