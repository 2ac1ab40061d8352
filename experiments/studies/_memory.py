"""Peak memory on a CPU, where torch keeps no count."""

import ctypes
import re
from contextlib import suppress
from pathlib import Path

from flashkernels.bench import Call


def resident_growth(call: Call) -> dict[str, int]:
    """How far one more call raises the process's resident memory. It needs Linux and glibc."""
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or the call would reuse pages already counted
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = _status("VmRSS")
        call()
        return {"metric_resident_bytes": _status("VmHWM") - before}
    return {}


def _status(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)
