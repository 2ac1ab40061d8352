"""The section `layout` of conf/project.yaml, which fits figures and tables to a paper."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from flashkernels.bench.study import StudyError

POINTS_PER_INCH = 72.27  # TeX's, in which `\the\columnwidth` prints
_PER_INCH = {"in": 1, "pt": POINTS_PER_INCH, "cm": 2.54, "mm": 25.4}
_NARROWEST, _WIDEST = 2, 20  # in inches
_COLUMN_GAP = 10  # in points
_FOOTERS = ("full", "warnings", "none")


@dataclass(frozen=True)
class Layout:
    """How a project's figures and tables look.

    Attributes:
        width: That of a figure and of the paper's columns, in inches.
        font: The figures'. Those that Matplotlib ships give the same bytes on every machine.
        footer: What stands under a figure. "warnings" leaves out the device and its clock.
        columns: The paper's. A LaTeX table that is cramped in one spans them all.
    """

    width: float = 6.6
    font: str = "DejaVu Sans"
    footer: str = "full"
    columns: int = 1

    @property
    def table_widths(self) -> list[float]:
        """In points: that of a column, and of any two with the least usual gap between them."""
        width = self.width * POINTS_PER_INCH
        return [width, 2 * width + _COLUMN_GAP][: self.columns]


# The widths are those of LaTeX's `article`. Most conferences' are a little greater.
PRESETS = {
    "one-column": Layout(345 / POINTS_PER_INCH, "STIXGeneral", "warnings"),
    "two-column": Layout(229 / POINTS_PER_INCH, "STIXGeneral", "warnings", columns=2),
}


def parse(section: Any) -> Layout:
    """Its keys override those of its preset."""
    require_keys("layout", section, ("preset", "width", "font", "footer"))
    layout = Layout()
    if "preset" in section:
        layout = PRESETS[_one_of("preset", section["preset"], list(PRESETS))]
    if "width" in section:
        layout = replace(layout, width=_inches(section["width"]))
    if not isinstance(font := section.get("font", layout.font), str) or not font:
        raise StudyError(f"layout.font must be a font's name, such as STIXGeneral, not {font!r}")
    footer = _one_of("footer", section.get("footer", layout.footer), _FOOTERS)
    return replace(layout, font=font, footer=footer)


def require_keys(name: str, section: Any, known: Collection[str]) -> None:
    """Refuse all but a mapping with some of the known keys."""
    is_mapping = isinstance(section, Mapping)
    if not is_mapping or section.keys() - set(known):
        found = next(key for key in section if key not in known) if is_mapping else section
        raise StudyError(f"{name} takes the keys {', '.join(known)}, not {found!r}")


def _one_of(key: str, value: Any, choices: Collection[str]) -> str:
    if value not in choices:
        raise StudyError(f"layout.{key} must be one of {', '.join(choices)}, not {value!r}")
    return value


def _inches(length: Any) -> float:
    found = re.fullmatch(rf"(\d+\.?\d*) *({'|'.join(_PER_INCH)})", str(length).lower())
    if not found or not _NARROWEST <= (inches := float(found[1]) / _PER_INCH[found[2]]) <= _WIDEST:
        raise StudyError(
            f"layout.width must be a length from {_NARROWEST}in to {_WIDEST}in, with one of the "
            f"units {', '.join(_PER_INCH)}, such as 241pt, not {length!r}"
        )
    return inches
