"""Rates, the device's columns and the roofline, in tables and figures."""

import numpy as np
import pandas as pd
import pytest

from flashkernels.bench import StudyError, style, sweep_table, text
from flashkernels.bench.project import Project
from flashkernels.bench.records import SCHEMA_VERSION
from flashkernels.bench.reporting import report, sweeps
from tests.workflow import runs

WORK = {"bytes": 4e9, "operations": 6e10, "timer": "wall", "wall_ms": 2.0}
DEVICE = {"device_ms": 1.5, "launches": 3.0, "waits": 0.0, "clock_mhz": 1980.0, "throttling": ""}
CEILINGS = {"ceiling_gbps": 2500.0, "ceiling_tflops": 50.0, "ceiling_half_tflops": 700.0}


def measured(**columns):
    methods = {"flashkernels": [2.0] * 3, "peer": [8.0]}
    points = [runs.point(methods, n, **WORK | columns) for n in (1, 2)]
    return pd.concat(points, ignore_index=True).assign(schema_version=SCHEMA_VERSION)


def test_a_table_has_rates_and_the_devices_columns():
    rows = measured(**DEVICE)
    expected = {"GB/s": "2,000", "TFLOP/s": "30.0", "device time": "1.50 ms"}
    expected |= {"host's share": "25%", "launches": "3", "waits": "0"}
    ours, peer = sweeps.table_of_rows(rows, rates=True).to_dict("records")[:2]
    assert expected.items() <= ours.items()
    assert peer["GB/s"] == f"500{text.LONE}"
    line = sweep_table(rows, ["n"], rates=True, launches=True).iloc[0]
    assert {name: line[f"our {name}"] for name in expected} == expected
    assert line["launches"] == "3, 3"
    assert list(sweep_table(rows, ["n"])) == ["n", "flashkernels", "peer"]


def test_a_cpus_table_has_no_columns_of_the_device():
    table = sweep_table(measured(), ["n"], rates=True, launches=True)
    assert list(table)[3:] == ["our GB/s", "our TFLOP/s"]


@pytest.mark.parametrize(
    ("column", "value", "label"),
    [("gbps", 2000, "GB/s"), ("tflops", 30, "TFLOP/s"), ("host_share", 0.25, "host's share")],
)
def test_a_sweep_draws_a_rate(column, value, label):
    _, ((axes,),) = style.panels(1, 1)
    style.sweep(axes, measured(**DEVICE), "n", "n", column)
    assert (list(axes.lines[0].get_ydata()), axes.get_ylabel()) == ([value] * 2, label)


def test_the_roofline_has_the_measured_ceilings():
    _, ((axes,),) = style.panels(1, 1)
    style.roofline(axes, measured(**CEILINGS))
    ours, _, single, half = (line.get_xydata() for line in axes.lines)
    np.testing.assert_allclose(ours, [[15, 30]] * 2)
    for roof, peak in ((single, 50), (half, 700)):
        np.testing.assert_allclose(roof[:, 1], np.minimum(2.5 * roof[:, 0], peak))
        assert roof[1, 0] == pytest.approx(peak / 2.5)
    assert [x.get_text() for x in axes.texts] == [
        *[text.LONE] * 2,
        "float32 product, 50.0 TFLOP/s",
        "float16 product, 700 TFLOP/s",
    ]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "needs the columns ceiling_gbps .* Measure the study again"),
        (CEILINGS | {"bytes": 0.0}, "bytes above 0"),
        (CEILINGS | {"device_name": ["A", "B"]}, "one device: select A or B"),
    ],
)
def test_a_roofline_that_cannot_be_drawn_says_why(columns, message):
    with pytest.raises(StudyError, match=message):
        style.roofline(style.panels(1, 1)[1][0, 0], measured(**columns))


def test_the_devices_time_is_called_so():
    rows = measured(**DEVICE | {"timer": "device", "wall_ms": 6.0})
    assert sweeps.figure_of_times(rows).axes[0].get_ylabel() == "device time (ms)"
    line = sweeps.table_of_rows(rows, rates=True).iloc[0]
    assert (line["device time"], line["wall time"]) == ("2.00 ms", "6.00 ms")
    assert text.standing(rows[:2]).startswith("flashkernels takes 2.00 ms of device time;")
    assert "timed by device time" in report.conditions(rows)


def test_the_notes_have_the_clock_and_any_throttling():
    assert report.conditions(measured()) == []
    assert report.conditions(measured(**DEVICE)) == ["clock: 1,980 MHz"]
    rows = measured(clock_mhz=[1980.0, 1410.0], throttling=["", "heat"])
    notes = ["clock: 1,410 to 1,980 MHz", "throttled (heat): 2 of 4 times"]
    assert report.conditions(rows) == notes


def test_a_studys_key_gives_rates_and_the_roofline(toy):
    rows = measured(**DEVICE | CEILINGS).assign(study="plain")
    toy.write("conf/study/plain.yaml", "study: {name: plain, show: [rates, roofline]}")
    built = report.build(Project(toy.root), rows)
    labels = [axes.get_ylabel() for axes in built.figure.axes]
    assert sorted(labels) == ["GB/s", "TFLOP/s", "TFLOP/s", "host's share", "time (ms)"]
    assert "GB/s" in built.table
    toy.replace("conf/study/plain.yaml", "rates,", "rate,")
    with pytest.raises(StudyError, match=r"plain.yaml .* \[rates, roofline\]"):
        report.build(Project(toy.root), rows)


def test_beside_a_plot_of_its_own_the_key_gives_the_standard_report(toy):
    run = runs.save(toy.root / "results/run", measured(clock_mhz=1980.0).assign(study="toy"))
    toy.write("conf/study/toy.yaml", "study: {name: toy, show: [rates]}")
    report.write(run / "kde_runtime.parquet")
    written = toy.read("results/run/tables/kde_runtime.standard.md")
    assert "GB/s" in written
    assert "clock: 1,980 MHz" in written
    toy.write("conf/study/toy.yaml", "study: {name: toy}")
    report.write(run / "kde_runtime.parquet")
    assert not list(run.rglob("*.standard.*"))
