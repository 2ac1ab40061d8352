"""The study's rows as a figure, a table, and phrases for the paper."""

import pandas as pd

from flashkernels.bench import Report, results, style, sweep_table, text


def report(rows: pd.DataFrame) -> Report:
    rows = results.first_seed(rows)
    figure, ((times, errors),) = style.panels(1, 2)
    style.sweep(times, rows, "n", "points n")
    style.sweep(errors, rows, "n", "points n", column="error_max", quantity="worst error")
    largest = rows[rows["n"] == rows["n"].max()]
    phrases = {"n": f"{rows['n'].max():,}", "standing": text.standing(largest)}
    return Report(figure, sweep_table(rows, ["n"]), phrases)
