"""What Triton needs of the system: it builds its link to the GPU's driver from C, on first use."""

import os
import shutil
import subprocess
import sysconfig


def c_compiler() -> str | None:
    """The one that Triton chooses, if it exists."""
    names = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    return next(filter(None, map(shutil.which, names)), None)


def missing() -> str | None:
    """What this machine lacks and how to install it, or None if it lacks nothing."""
    headers = f"python{sysconfig.get_python_version()}-dev"
    if (compiler := c_compiler()) is None:
        unusable = (
            f" (CC is {os.environ['CC']!r}, which is no program)" if "CC" in os.environ else ""
        )
        lack, packages = f"a C compiler{unusable}", "gcc libc6-dev"
    elif not _finds(compiler, "stdlib.h"):
        lack, packages = f"the C library's headers for {compiler}", "libc6-dev"
    elif not _finds(compiler, "Python.h"):
        lack, packages = "Python.h", headers
    else:
        return None
    return f"{lack}. On Debian or Ubuntu, run: apt-get install {packages}"


def _finds(compiler: str, header: str) -> bool:
    """The compiler is asked, since it also looks where variables such as CPATH say."""
    command = [compiler, "-E", "-I", sysconfig.get_path("include", "posix_prefix"), "-x", "c", "-"]
    source = f"#include <{header}>\n".encode()
    return subprocess.run(command, input=source, capture_output=True).returncode == 0
