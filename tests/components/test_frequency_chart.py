from dataclasses import replace

from rlvisitor.analysis.annotation.label_frequency import compute_frequencies
from rlvisitor.components.common.frequency_chart import build_frequency_figure
from tests.support.step_tables import make_step_table

TABLE = make_step_table(a=[[1, 0], [0, 0]], b=[[1, 1], [1, 0]], c=[[0, 0]])
FREQUENCIES = compute_frequencies(TABLE, TABLE.get_values("reward") > 0)
COLOURS = {"a": "#000001", "b": "#000002", "c": "#000003"}


def remove_training_step(row):
    spec = row.agent.spec.model_copy(update={"training_step": None, "run": f"<b>{row.agent.id}"})
    return replace(row, agent=replace(row.agent, spec=spec))


def test_run_is_a_line_over_training_steps():
    for unit, expected in (("steps", [0.25, 0.75, 0]), ("episodes", [0.5, 1, 0])):
        [trace] = build_frequency_figure(FREQUENCIES[::-1], COLOURS, unit)["data"]
        assert (trace["x"], trace["y"]) == ([0, 1000, 2000], expected)


def test_agent_without_training_step_is_a_horizontal_line():
    rows = [remove_training_step(FREQUENCIES[0]), *FREQUENCIES[1:]]
    _, trace = build_frequency_figure(rows, COLOURS, "steps")["data"]
    assert (trace["x"], trace["y"]) == ([1000, 2000], [0.25, 0.25])


def test_agents_without_checkpoints_are_bars_with_escaped_titles():
    figure = build_frequency_figure([*map(remove_training_step, FREQUENCIES)], COLOURS, "steps")
    [trace] = figure["data"]
    assert (trace["type"], trace["x"]) == ("bar", [0.25, 0.75, 0])
    assert figure["layout"]["yaxis"]["ticktext"] == ["&lt;b&gt;a", "&lt;b&gt;b", "&lt;b&gt;c"]
