"""The cache of Numba kernels, which rests on Numba's private API."""

import importlib.util
import inspect
import json
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import caching

from flashkernels._runtime import jit, numba_internals
from tests.processes import printed_by, run_python, start_python

SOURCE = """
from flashkernels._runtime.jit import cached_kernel

@cached_kernel()
def total(values):
    return values[0] + values[1]
"""
# Compiles a variant for each of the given types, once every other writer is ready too.
WRITER = """
import sys, time, pathlib, numpy
folder, writers, *types = sys.argv[1:]
sys.path.insert(0, folder)
from module import total
pathlib.Path(folder, "ready " + "".join(types)).touch()
while len(list(pathlib.Path(folder).glob("ready *"))) < int(writers):
    time.sleep(0.001)
print([[float(total(numpy.array([3, 4], name))) for name in types], len(total.stats.cache_misses)])
"""
# On a host with the given features: a vector's bytes in a kernel and in Python, and compilations.
WITH_VECTORS = """
import sys, numpy
from numba.core import codegen
codegen.get_host_cpu_features = lambda: sys.argv[1]
from flashkernels._runtime import jit, simd

@jit.cached_kernel()
def vector_bytes(values):
    return 8 * simd.lanes(values)

print([vector_bytes(numpy.ones(1)), simd.VECTOR_BYTES, len(vector_bytes.stats.cache_misses)])
"""
VALUES = np.arange(3.0, 9.0)


@pytest.fixture
def fresh_kernel(tmp_path, monkeypatch):
    """Imports the kernel anew at each call, as a new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "module.py").write_text(SOURCE)

    def imported():
        spec = importlib.util.spec_from_file_location("module", tmp_path / "module.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module.total

    return imported


def compilations(kernel):
    variants = [VALUES, VALUES + 1, VALUES[::2], VALUES.astype(np.float32)]
    assert list(map(kernel, variants)) == [7, 9, 8, 7]
    return len(kernel.stats.cache_misses)


def test_each_variant_compiles_once_into_a_file_of_its_own(fresh_kernel, tmp_path):
    assert [compilations(fresh_kernel()) for _ in range(2)] == [3, 0]
    assert len(list(tmp_path.rglob("*.nb*"))) == 3


@pytest.mark.parametrize(
    "damage",
    [lambda x: b"", lambda x: x[: len(x) // 2], lambda x: x[:900] + bytes(99) + x[999:]],
    ids=["empty", "truncated", "overwritten"],
)
def test_a_damaged_file_is_a_miss_and_is_mended(fresh_kernel, tmp_path, damage):
    compilations(fresh_kernel())
    for path in tmp_path.rglob("*.nbc"):
        path.write_bytes(damage(path.read_bytes()))
    assert [compilations(fresh_kernel()) for _ in range(2)] == [3, 0]


def test_an_edit_anywhere_in_the_package_is_a_miss(fresh_kernel, tmp_path, monkeypatch):
    compilations(fresh_kernel())
    monkeypatch.setattr(jit, "_package_digest", lambda: "edited")
    assert compilations(fresh_kernel()) == 3
    assert len(list(tmp_path.rglob("*.nbc"))) == 3


def test_with_nowhere_to_write_it_compiles_without_a_cache(fresh_kernel, tmp_path, monkeypatch):
    """Files stand where the folders would go, since permissions do not stop root."""
    (tmp_path / "__pycache__").touch()
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "__pycache__"))
    assert [compilations(fresh_kernel()) for _ in range(2)] == [3, 3]


def test_a_write_that_fails_leaves_nothing_behind(fresh_kernel, tmp_path, monkeypatch):
    def disk_is_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "replace", disk_is_full)
    assert compilations(fresh_kernel()) == 3
    assert not [*tmp_path.rglob("*.nbc"), *tmp_path.rglob("*.tmp")]


def rename_an_attribute(monkeypatch):
    """`_cache_file` becomes `_files` wherever the cache's methods name it."""
    for method in filter(inspect.isfunction, vars(caching.Cache).values()):
        names = tuple("_files" if x == "_cache_file" else x for x in method.__code__.co_names)
        monkeypatch.setattr(method, "__code__", method.__code__.replace(co_names=names))


def add_a_parameter(monkeypatch):
    load = caching.IndexDataCacheFile.load
    monkeypatch.setattr(caching.IndexDataCacheFile, "load", lambda x, key, _=0: load(x, key))


def add_a_method(monkeypatch):
    monkeypatch.setattr(caching.IndexDataCacheFile, "holds", lambda x, key: True, raising=False)


@pytest.mark.parametrize("change", [rename_an_attribute, add_a_parameter, add_a_method])
def test_a_changed_numba_gets_its_plain_cache(fresh_kernel, tmp_path, monkeypatch, change):
    change(monkeypatch)
    assert [compilations(fresh_kernel()) for _ in range(2)] == [3, 0]
    assert len(list(tmp_path.rglob("*.nbi"))) == 1  # the index, which only the plain cache has
    monkeypatch.setattr(jit, "_package_digest", lambda: "upgraded")
    assert compilations(fresh_kernel()) == 3


@pytest.mark.parametrize(
    ("target", "host", "expected"),
    [(None, "+avx512f", True), (None, "+avx2,-avx512f", False), ("+avx512f", "+avx2", True)],
)
def test_the_features_are_the_targets(monkeypatch, target, host, expected):
    monkeypatch.setattr(numba.config, "CPU_FEATURES", target)
    monkeypatch.setattr(numba_internals.codegen, "get_host_cpu_features", lambda: host)
    assert numba_internals.target_has_feature("avx512f") == expected


def test_two_kinds_of_host_share_the_cache_of_a_generic_target(tmp_path):
    (tmp_path / "module.py").write_text(WITH_VECTORS)
    shared = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    for host, misses in [("+avx2,+avx512f", 1), ("+avx2,-avx512f", 0)]:
        assert json.loads(run_python(tmp_path / "module.py", host, **shared)) == [64, 64, misses]


def test_concurrent_writers(tmp_path):
    (tmp_path / "module.py").write_text(SOURCE)
    types = ["int8", "int16", "int32", "int64", "float32", "float64"]
    orders = [types, types[::-1], types[3:] + types[:3], types[:-1]]
    writers = [start_python("-c", WRITER, tmp_path, len(orders), *order) for order in orders]
    for writer, order in zip(writers, orders, strict=True):
        assert json.loads(printed_by(writer))[0] == [7] * len(order)
    assert json.loads(run_python("-c", WRITER, tmp_path, 1, *types)) == [[7] * len(types), 0]
