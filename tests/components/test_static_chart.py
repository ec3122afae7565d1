import base64
from xml.etree import ElementTree

from rlvisitor.analysis.diagnosis.experiments.chart import Chart, Series
from rlvisitor.components.common.figures import build_axis, build_figure
from rlvisitor.components.common.static_chart import render_chart_uri
from rlvisitor.components.diagnosis.charts import build_chart_figure


def parse_chart(figure):
    return ElementTree.fromstring(base64.b64decode(render_chart_uri(figure).partition(",")[2]))


def list_paths(root, attribute, value):
    paths = (path.get("d") for path in root.iterfind(".//{*}path") if path.get(attribute) == value)
    return [[tuple(map(float, point.split(","))) for point in path[1:].split()] for path in paths]


def test_line_is_aligned_with_ticks_and_breaks_at_missing_values():
    trace = {"x": [0, 1, 2, 3, 4], "y": [0, 10, float("nan"), 5, 5], "line": {"color": "red", "width": 2}}
    root = parse_chart(build_figure([trace], xaxis=build_axis(range=[0, 4]), yaxis=build_axis(range=[0, 10])))
    [(start, peak), (middle, _)] = list_paths(root, "stroke", "red")
    assert peak[1] < middle[1] == (start[1] + peak[1]) / 2
    assert [float(text.get("x")) for text in root.iterfind(".//{*}text") if text.text == "3"] == [middle[0]]


def test_bars_start_at_zero_and_labels_stay_text():
    series = Series(name="return", x=("<b>a</b> & \x01", "b", "c"), y=(10, -20, None))
    figure = build_chart_figure(Chart(kind="bar", x_title="", y_title="", series=(series,)))
    root = parse_chart(figure)
    first, second = list_paths(root, "fill", figure["data"][0]["marker"]["color"])
    assert first[0][0] == second[0][0]
    assert round((second[1][0] - second[0][0]) / (first[1][0] - first[0][0]), 2) == -2
    assert "<b>a</b> &  " in [text.text for text in root.iterfind(".//{*}text")]
