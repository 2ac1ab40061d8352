import pandas as pd

from flashkernels.bench import Report, style, sweep_table, text
from flashkernels.bench.results import find, first_seed, speedup, timed

_NEW = "flashkernels, new matcher"
_STEPS = {"product": "#DDDDDD", "abs": "#999999", "reduction": "#444444"}


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows)
    main = rows[rows["voxels"] == rows["voxels"].max()]
    first = main[main["k"] == main["k"].min()]
    figure, ((times, shares),) = style.panels(1, 2, width_ratios=(3, 2))
    style.sweep(times, main, "k", "atoms found for each voxel, k")
    times.set_title(f"{main['voxels'].iloc[0]:,} voxels", loc="left")

    columns = [f"metric_{step}_share" for step in _STEPS]
    split = first.set_index("method").reindex(columns=columns).dropna()
    starts = split.cumsum(axis=1) - split
    for (step, colour), column in zip(_STEPS.items(), columns, strict=True):
        bottom = 100 * starts[column]
        shares.bar(split.index, 100 * split[column], 0.6, bottom, color=colour, label=step)
    shares.set(ylabel="share of the time at k = 1 (%)", ylim=(0, 100))
    shares.grid(False, axis="x")

    beyond_outputs = rows["peak_bytes"] - rows.get("metric_output_bytes", 0)
    table = sweep_table(rows.assign(peak_bytes=beyond_outputs), ["voxels", "k"])

    gain, by_max = speedup(first, "torch topk", "torch max"), find(first, "torch max")
    steps = {
        method: text.series(
            [
                f"{text.percent(share)} in the {step}"
                for step, share in zip(("product", "magnitude", "reduction"), own, strict=True)
            ]
        )
        for method, own in split.iterrows()
    }
    wrong = [
        f"{text.percent(row.error_share)} for {row.method}" for row in timed(first).itertuples()
    ]
    last = main[main["k"] == main["k"].max()]
    phrases = {
        "voxels": f"{main['voxels'].iloc[0]:,}",
        "gain": text.ratio(gain) if gain else "not measured",
        "topk_steps": steps.get("torch topk", "not measured"),
        "max_steps": steps.get("torch max", "not measured"),
        "unlike": f"{by_max.metric_unlike_topk:,.0f}" if gain else "not measured",
        "checked": f"{first['metric_checked'].max():,.0f}",
        "wrong": text.series(wrong),
        "first": text.standing(first),
        "lead": text.lead(first, _NEW if find(first, _NEW) else None),
        "last_k": str(last["k"].iloc[0]),
        "last": text.standing(last),
    }
    return Report(figure, table, phrases)
