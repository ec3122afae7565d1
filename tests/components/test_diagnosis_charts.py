from rlvisitor.analysis.diagnosis.experiments.chart import Chart, Marker, Series
from rlvisitor.components.diagnosis.charts import build_chart_figure


def build_figure(kind, *series, markers=()):
    return build_chart_figure(Chart(kind=kind, x_title="x", y_title="y", series=series, markers=markers))


def test_named_bars_are_horizontal_with_escaped_labels_intervals_and_markers():
    series = Series(name="return", x=("0.5", "<b>"), y=(4, None), low=(1, None), high=(6, None))
    markers = [Marker(axis="y", value=3, label="logged"), Marker(axis="x", value="absent", label="none")]
    figure = build_figure("bar", series, markers=markers)
    [trace], layout = figure["data"], figure["layout"]
    assert (trace["orientation"], trace["y"], trace["x"]) == ("h", [0, 1], [4, None])
    assert (trace["error_x"]["arrayminus"], trace["error_x"]["array"]) == ([3, None], [2, None])
    assert layout["yaxis"]["ticktext"] == ["0.5", "&lt;b&gt;"]
    assert [(shape["x0"], shape["yref"]) for shape in layout["shapes"]] == [(3, "paper")]


def test_common_unit_moves_from_the_ticks_to_the_title():
    axis = build_figure("line", Series(name="a", x=("8k steps", "16k steps"), y=(1, 2)))["layout"]["xaxis"]
    assert (axis["ticktext"], axis["title"]["text"]) == (["8k", "16k"], "x (steps)")


def test_lines_share_categories_and_have_a_band():
    first = Series(name="a", x=("1k", "2k"), y=(1, 2), low=(0, 1), high=(2, 4), role="bad")
    second = Series(name="b", x=("2k", "3k"), y=(5, 6), role="good")
    band, first_line, second_line = build_figure("line", first, second)["data"]
    assert (band["x"], band["y"]) == ([0, 1, 1, 0], [2, 4, 1, 0])
    assert second_line["x"] == [1, 2]
    assert first_line["line"]["color"] != second_line["line"]["color"]
