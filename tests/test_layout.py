"""Rules for the library's source as a whole."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(
        ".__init__"
    ): path.read_text()
    for path in (ROOT / "flashkernels").rglob("*.py")
    if "example" not in path.parts
}
FAMILIES = {"gkr", "jagged", "kde", "matching", "neighbors"}


def imports(module):
    """The library's modules that it names anywhere, also for type checking or in a function."""
    for node in ast.walk(ast.parse(SOURCES[module])):
        if isinstance(node, ast.ImportFrom) and node.module in SOURCES:
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in SOURCES else node.module for name in names)


def test_no_modules_import_each_other():
    order = graphlib.TopologicalSorter({module: imports(module) for module in SOURCES})
    assert set(order.static_order()) == set(SOURCES)


@pytest.mark.parametrize(
    ("package", "allowed"),
    [
        ("_runtime", []),
        ("_pairs", ["_runtime"]),
        ("bench", ["_runtime"]),
        *((x, ["_runtime", "_pairs"]) for x in sorted(FAMILIES)),
    ],
)
def test_imports_point_one_way(package, allowed):
    own = [module for module in SOURCES if module.split(".")[1:2] == [package]]
    assert own
    assert {name.split(".")[1] for module in own for name in imports(module)} <= {package, *allowed}


@pytest.mark.parametrize(
    ("pattern", "home"),
    [
        (r"\btorch(\.\w+)*(\.| import )_[a-zA-Z]", "_runtime.torch_internals"),
        (r"\bnumba\.core\b|\b_nrt\b", "_runtime.numba_internals"),
        (r"\btriton(\.| import )(runtime|knobs|compiler|backends)\b", "_runtime.triton_internals"),
        (
            r"\b(cached_)?import_module\b",
            "_runtime.devices _runtime.lazy bench.project bench.measuring.processes",
        ),
        (r"\bnp\.empty(_like)?\(", ""),  # which the tests could not poison
    ],
)
def test_what_has_one_home(pattern, home):
    found = {module for module, source in SOURCES.items() if re.search(pattern, source)}
    assert found == {f"flashkernels.{name}" for name in home.split()}
