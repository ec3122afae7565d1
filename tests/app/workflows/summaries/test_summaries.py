import json
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageSequence

from rlvisitor import VisitorError
from rlvisitor.cache.io.chunked_array import ChunkedArray
from tests.support.browser import COMMAND
from tests.support.envs import Corridor, move_right, move_with_q_values


def test_highlights_command_reports_measure_and_diverse_skips_duplicate(workspace):
    [agent] = workspace.record(move_with_q_values, Corridor(100), episodes=1, name="run")
    # The same states up to step 90, in another episode of the same condition.
    actions = iter([1] * 90 + [0] + [1] * 20)
    workspace.record(
        lambda state: (next(actions), move_with_q_values(state)[1]), Corridor(100), episodes=1, name="run"
    )
    options = ["--count", "2", "--json", "--workspace", workspace.store.root]
    command = [*COMMAND, "highlights", agent.id, *options]
    default, diverse = (
        json.loads(subprocess.run(command + flags, capture_output=True).stdout)
        for flags in ([], ["--diverse"])
    )
    assert [clip["t"] for clip in default["clips"]] == [30, 30]
    assert [(clip["start"], clip["t"], clip["end"], clip["importance"]) for clip in diverse["clips"]] == [
        (20, 30, 41, 9),
        (60, 70, 81, 5),
    ]
    assert default["measure"] == "q-range"
    assert workspace.steps().query("t == 30")["importance"].tolist() == [9, 9]


def test_highlights_selection_decodes_no_frames(workspace, monkeypatch):
    [agent] = workspace.record(move_with_q_values, Corridor(100), episodes=1)
    original_take, row_shapes = ChunkedArray.take, set()

    def take_and_record_shape(array, rows):
        row_shapes.add(array.shape[1:])
        return original_take(array, rows)

    monkeypatch.setattr(ChunkedArray, "take", take_and_record_shape)
    workspace.highlights(agent.id, diverse=True)
    assert row_shapes == {(), (2,)}, "only actions and observations"


def test_highlights_video_pauses_with_border_at_important_step(workspace, tmp_path):
    [agent] = workspace.record(move_with_q_values, Corridor(100), episodes=1)
    workspace.highlights(agent.id, tmp_path / "all.gif", count=2, length=3)
    with Image.open(tmp_path / "all.gif") as video:
        frames = [
            (
                frame.convert("RGB").getpixel((160, 100))[0],
                frame.convert("RGB").getpixel((1, 1))[0] > 200,
                frame.info["duration"],
            )
            for frame in ImageSequence.Iterator(video)
        ]
    assert frames == [(t, t % 10 == 0, 800 if t % 10 == 0 else 100) for t in (29, 30, 31, 69, 70, 71)]


def test_summaries_of_short_episodes_and_missing_signals(workspace, tmp_path):
    [short_agent] = workspace.record(move_right, Corridor(1), episodes=1)
    clips = workspace.highlights(short_agent.id, count=9, diverse=True).clips
    assert [(clip.start, clip.end) for clip in clips] == [(0, 1)]
    rules = workspace.rules(short_agent.id)
    assert [(rule.text, rule.agreement) for rule in rules] == [("Most often it takes action 1.", 1)]
    (tmp_path / "a.csv").write_text("episode,x,y\n0,0,0\n0,1,0\n0,9,0\n0,9,1")
    [imported_agent] = workspace.import_(tmp_path / "a.csv")
    summary = workspace.highlights(imported_agent.id, count=1)
    assert (summary.measure, summary.clips[0].t) == ("state-change", 1)
    for call, message in (
        (lambda: workspace.highlights(imported_agent.id, measure="q-range"), "lacks the signal"),
        (lambda: workspace.highlights(imported_agent.id, tmp_path / "a.gif"), "no frames or image"),
        (lambda: workspace.rules(imported_agent.id), "no recorded actions"),
    ):
        with pytest.raises(VisitorError, match=message):
            call()


def test_rule_link_selects_exactly_covered_steps(workspace):
    [agent] = workspace.record(lambda state: int(state[3] > 0), "CartPole-v1", episodes=6)
    rules = workspace.rules(agent.id)
    assert {rule.text.rpartition(" ")[2] for rule in rules} == {"LEFT.", "RIGHT."}
    for rule in rules:
        steps = workspace.steps(link=rule.link)
        assert rule.text.startswith("When pole angular velocity is ")
        assert len(steps) == round(rule.share * agent.steps)
        assert np.mean(steps["action"] == rule.text.endswith("RIGHT.")) > 0.98


def test_rules_discretise_continuous_actions_into_thirds(workspace):
    [agent] = workspace.record(lambda state: np.sign(state[1:2]) * 1.5, "Pendulum-v1", episodes=3)
    assert {rule.text.rpartition(", ")[2] for rule in workspace.rules(agent.id)} == {
        "it keeps torque below -0.5.",
        "it keeps torque above 0.5.",
    }
