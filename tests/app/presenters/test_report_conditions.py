import json
import re

import gymnasium as gym
import pytest

from rlvisitor import VisitorError
from tests.support.envs import Corridor, move_right

CAPPED = "as recorded, max 4 steps"


def read_report(workspace, path, **options):
    """Write the report, and return its texts by panel title, and its figures."""
    workspace.report(path, **options)
    document = path.read_text(encoding="utf-8")
    body = document.partition("<main")[2].partition("</main>")[0]
    texts = (re.findall(r">([^<]+)<", panel) for panel in body.split("<section")[1:])
    figures = json.loads(re.search(r"const figures = (.*?);figures\.forEach", document)[1])
    return {title: " ".join(other_texts) for title, *other_texts in texts}, figures


def test_report_separates_conditions(workspace, tmp_path):
    # The default condition has a return of 55 in 10 steps, and the capped one of 10 in 4.
    workspace.record(move_right, Corridor, episodes=2, name="walker")
    workspace.record(move_right, Corridor, episodes=3, seed=5, max_steps=4, name="walker")
    workspace.success("reward >= 10")
    workspace.query("t < 2", save="early")
    workspace.query("t > 99", save="late")

    panels, figures = read_report(workspace, tmp_path / "default.html")
    default_table, capped_table = panels["Returns and outcomes"].split("Condition: ")[1:]
    assert re.search(r"walker 2 100% .* 0% .* 0% .* 55 ", default_table)
    assert re.search(
        rf"{CAPPED} .*walker 3 0% .* 0% .* 100% .* 10 .*any step matches +reward &gt;= 10", capped_table
    )
    assert "Return 55 ± 0 over 2 episodes" in panels["Agents"]
    assert set(re.findall(r"seed (\d)", panels["Highlights of walker"])) <= {"0", "1"}
    assert re.search("t &lt; 2 10 steps in 5 episodes.*t &gt; 99 No step matches", panels["Labels and notes"])
    assert [figure["data"][0]["x"] for figure in figures[1:]] == [[0.2], [0.5]]

    panels, figures = read_report(workspace, tmp_path / "capped.html", condition=CAPPED)
    assert f"Return 10 ± 0 over 3 episodes, {CAPPED}" in panels["Agents"]
    assert re.match(f"Condition: {CAPPED} .* seed [567]", panels["Highlights of walker"])
    assert figures[1]["data"][0]["x"] == [0.5]
    with pytest.raises(VisitorError, match="no condition 'windy'"):
        workspace.report(tmp_path / "windy.html", condition="windy")


def test_report_redacts_episode_arguments(workspace, tmp_path, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Market-v0", lambda **_: Corridor())
    monkeypatch.setitem(gym.registry, spec.id, spec)
    workspace.record(move_right, spec.id, episodes=1, name="walker")
    [agent] = workspace.record(
        move_right, spec.id, episodes=1, name="walker", env_args={"api_key": "correct horse"}
    )
    assert {"api_key": "correct horse"} in [info.env_args for info in agent.episodes]
    workspace.describe(agent.id, "It sends correct horse")
    workspace.report(tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "correct horse" not in report
