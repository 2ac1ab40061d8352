"""What this machine can run, and the commands that install the rest."""

import platform
import re
import shlex
import shutil
import sys
from importlib import metadata

from flashkernels import __version__
from flashkernels._runtime import build_tools

# No extra can hold these: TorchRec would bring fbgemm's large CUDA build.
_WITHOUT_DEPENDENCIES = ("torchrec", "fbgemm-gpu-cpu")


def report() -> str:
    peers = _versions("peers")
    commands = [install_command("peers")]
    if sys.platform == "linux":
        peers |= {name: _version(name) for name in _WITHOUT_DEPENDENCIES}
        if peers["torchrec"] is None:
            commands.append(_pip("--no-deps", *_WITHOUT_DEPENDENCIES))
    compiler = shutil.which("g++") or "missing, so PyKeOps and torch.compile will have no rows"
    sections = [
        f"flashkernels {__version__}, Python {platform.python_version()}, {platform.platform()}",
        _section("Devices and their back ends", _back_ends()),
        _section("The library", _versions(None) | _build_tools(), [install_command(None)]),
        _section("The workflow", _versions("paper"), [install_command("paper")]),
        _section("Peers", peers | {"g++": compiler}, commands),
    ]
    return "\n\n".join(sections)


def install_command(extra: str | None) -> str | None:
    """For what is missing of an extra, or of the library's own needs."""
    missing = [wanted for name, wanted in _requirements(extra).items() if _version(name) is None]
    return _pip(*missing) if missing else None


def _back_ends() -> dict[str, str | None]:
    import torch

    from flashkernels._runtime import devices

    threads, vectors = torch.get_num_threads(), torch.backends.cpu.get_cpu_capability()
    found: dict[str, str | None] = {
        "cpu": f"{platform.machine()}, {vectors}, {threads} threads: Numba"
    }
    for index in range(torch.cuda.device_count()):
        device, card = torch.device("cuda", index), torch.cuda.get_device_properties(index)
        fallback = "Numba on the CPU, as the GPU kernels need Triton and compute capability 8.0"
        found[str(device)] = (
            f"{card.name}, compute capability {card.major}.{card.minor}, "
            f"{card.total_memory / 2**30:.0f} GiB: "
            f"{'Triton' if devices.uses_triton(device) else fallback}"
        )
    if len(found) == 1:
        found["cuda"] = "none found" if torch.version.cuda else "none: this torch is a CPU build"
    return found


def _build_tools() -> dict[str, str | None]:
    """Also without a GPU, since a container's image is often built on a machine that has none."""
    if _version("triton") is None:
        return {}
    lack = build_tools.missing()
    found = f"missing: a GPU needs {lack}" if lack else f"{build_tools.c_compiler()}, with Python.h"
    return {"C tools": found}


def _section(
    title: str, lines: dict[str, str | None], commands: list[str | None] | None = None
) -> str:
    width = max(map(len, lines), default=0)
    body = [f"  {name:{width}}  {value or 'missing'}" for name, value in lines.items()]
    body += [f"  To install: {command}" for command in commands or () if command]
    return "\n".join([title, *body])


def _requirements(extra: str | None) -> dict[str, str]:
    """Each requirement on this platform, by its package's name."""
    try:
        lines = metadata.requires("flashkernels") or []
    except metadata.PackageNotFoundError:  # a checkout that is only on the path
        lines = []
    found = {}
    for line in lines:
        wanted, _, marker = line.partition(";")
        conditions = dict(re.findall(r"""(\w+) == ['"](.+?)['"]""", marker))
        if conditions.get("extra") == extra and conditions.get("sys_platform") in (
            None,
            sys.platform,
        ):
            found[re.split(r"[^\w.-]", wanted)[0]] = wanted.strip()
    return found


def _versions(extra: str | None) -> dict[str, str | None]:
    return {name: _version(name) for name in _requirements(extra)}


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _pip(*words: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", *words])
