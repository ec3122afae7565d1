import numpy as np

from rlvisitor.analysis.core.selection import SelectionQuery, select_steps
from rlvisitor.analysis.core.spaces import ActionSpec, ObservationPart
from rlvisitor.analysis.core.timeline import Timeline
from rlvisitor.components.agents.glyph import GlyphScale
from rlvisitor.components.common.colours import assign_agent_colours, get_contrast_colour, hex_to_rgb
from rlvisitor.components.common.images import render_observation
from rlvisitor.components.episodes.reward_chart import build_reward_figure
from rlvisitor.components.episodes.step_detail import build_action_chart
from tests.support.step_tables import make_step_table


def build_traces(table, primary_column):
    selection = select_steps(table, np.zeros((len(table), 2)), SelectionQuery())
    return build_reward_figure(
        Timeline(table, selection.episode_mask),
        selection,
        assign_agent_colours(table.agents),
        primary_column,
        "",
    )["data"]


def test_reward_figure_one_line_per_agent_with_episode_breaks():
    first, second, agents, episodes = build_traces(
        make_step_table(a=[[1, 2], [5, 1]], b=[[0, 4]]), "cumulative_reward"
    )
    np.testing.assert_array_equal(first["y"], [1, 3, np.nan, 5, 6, np.nan])
    np.testing.assert_array_equal(second["x"], [4, 5, np.nan])
    assert agents["customdata"] == [[0, 3], [4, 5]]
    assert episodes["customdata"] == [[0, 1], [2, 3], [4, 5]]


def test_reward_figure_downsampling_keeps_spikes():
    rewards = np.zeros(200_000)
    rewards[[777, 150_001]] = 9, -4
    line = build_traces(make_step_table(a=[rewards.tolist()]), "reward")[0]
    assert len(line["x"]) < 2000
    assert {(777, 9), (150_001, -4)} <= set(zip(line["x"], line["y"], strict=True))


def test_reward_figure_escapes_agent_names():
    agents = build_traces(make_step_table(**{"<b>x</b>": [[1]], "other": [[1]]}), "reward")[-2]
    assert agents["text"][0] == "&lt;b&gt;x&lt;/b&gt;"
    assert "<" not in agents["hovertext"][0]


def test_reward_figure_strip_text_contrast():
    text_colours = build_traces(make_step_table(a=[[1]], b=[[1]], c=[[1]]), "reward")[-2]["textfont"]["color"]
    assert (text_colours[0], text_colours[-1], get_contrast_colour("#e69f00")) == (
        "#000000",
        "#ffffff",
        "#000000",
    )


def test_glyph_sizes_normalised_with_negative_returns():
    agents = make_step_table(a=[[-2, -2, -2, -2]], b=[[4, -4]], c=[[8]]).agents
    groups = [agent.default_group for agent in agents]
    sizes = [*map(GlyphScale.from_groups(groups).compute_sizes, groups)]
    np.testing.assert_allclose(sizes, [[0, 1, 0], [0.5, 0.5, 0.5], [1, 0.25, 1]])


def test_agent_colours_darken_in_training_order():
    colours = assign_agent_colours(make_step_table(a=[[0]], b=[[0]], c=[[0]], d=[[0]]).agents)
    assert (np.diff(hex_to_rgb(list(colours.values())) @ [0.3, 0.59, 0.11]) < 0).all()


def test_action_chart_marks_taken_action_not_argmax():
    spec = ActionSpec(kind="discrete", names=("A", "B", "C"), start=1)
    [row] = build_action_chart(spec, np.array([3]), {"q_values": np.array([[-1.0, 3.0, 0.0]])})["rows"]
    assert [(tick, text, is_taken) for _, _, tick, text, is_taken in row] == [
        (0, "-1", False),
        (100, "3", False),
        (25, "0", True),
    ]


def test_action_chart_continuous_bounds_and_std():
    spec = ActionSpec(kind="continuous", names=("torque",), low=(-2,), high=(2,))
    signals = {"action_mean": np.array([[0.0]]), "action_std": np.array([[0.4]])}
    assert build_action_chart(spec, np.array([[1.0]]), signals)["rows"] == [[(40, 20, 75, "1", True)]]


def test_render_observation_three_frame_stack_is_not_rgb():
    image = np.arange(3, dtype=np.uint8)[:, None, None] + np.zeros((3, 4, 4), np.uint8)
    colour, stack = (
        render_observation({"": image}, (ObservationPart(kind="image", shape=(3, 4, 4), stack=stack_size),))
        for stack_size in (1, 3)
    )
    assert colour[0, 0].tolist() == [0, 1, 2]
    assert [stack[y, x].tolist() for y, x in ((0, 0), (0, 6), (6, 0))] == [[0] * 3, [1] * 3, [2] * 3]
