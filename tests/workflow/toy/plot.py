from plots import style
from plots.report import Report


def report(rows):
    figure, ((axes,),) = style.panels(1, 1)
    style.sweep(axes, rows, "n", "n")
    return Report(figure, rows[["n", "method"]], {})
