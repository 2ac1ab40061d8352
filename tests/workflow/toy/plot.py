from flashkernels.bench import Report, style


def report(rows):
    figure, ((axes,),) = style.panels(1, 1)
    style.sweep(axes, rows, "n", "n")
    return Report(figure, rows[["n", "method"]], {})
