"""What stands around a figure's panels, fitted to its width: legend, titles, ticks and footer."""

import itertools
import textwrap
from typing import Any

from matplotlib.figure import Figure

_LEGEND_LINE, _FOOTER_LINE = 0.16, 0.115  # heights, in inches
_CHARACTERS_PER_INCH = 118 / 6.6  # of a footer


def add_legend(figure: Figure, entries: dict[str, Any]) -> None:
    """Above the panels, in as many columns as fit. The figure grows by the further lines."""
    most = len(entries) if len(entries) <= 5 else 4 if len(entries) <= 8 else 3
    longest = max(map(len, entries))
    tries = [(x, longest) for x in range(most, 0, -1)] + [(1, x) for x in range(longest, 8, -4)]
    for columns, characters in tries:
        names = [textwrap.fill(x, characters) if len(x) > characters else x for x in entries]
        legend = figure.legend(entries.values(), names, loc="outside upper center", ncols=columns)
        for label in legend.get_texts():
            label.set_parse_math(False)
        if (
            legend.get_window_extent().width <= figure.bbox.width
            or (columns, characters) == tries[-1]
        ):
            break
        legend.remove()
    lines = -(-len(names) // columns) + "".join(names).count("\n")
    figure.set_figheight(figure.get_figheight() + _LEGEND_LINE * (lines + len(names) // -most))


def add_footer(figure: Figure, note: str) -> None:
    """The figure grows by the further lines, so that names placed beside its points stay apart."""
    for characters in range(round(_CHARACTERS_PER_INCH * figure.get_figwidth()), 0, -2):
        lines = textwrap.wrap(note, characters, break_on_hyphens=False)
        footer = figure.supxlabel(
            "\n".join(lines), x=0.995, ha="right", fontsize=7, color="#555555", parse_math=False
        )
        if footer.get_window_extent().width <= 0.995 * figure.bbox.width:
            break
    figure.set_figheight(figure.get_figheight() + _FOOTER_LINE * len(lines[1:]))


def make_room(figure: Figure) -> None:
    """In a narrow figure, wrap the labels that would leave it, and turn ticks that would touch."""
    for axes in figure.axes:
        axes.xaxis.label.set_wrap(True)
    figure.draw_without_rendering()
    for axes in figure.axes:
        labels = [x for x in axes.get_xticklabels(which="both") if x.get_text()]
        boxes = [label.get_window_extent().padded(1) for label in labels]
        if any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2)):
            axes.tick_params("x", which="both", labelrotation=90)
