import json
import subprocess

import gymnasium as gym
import numpy as np
import pytest

from rlvisitor import VisitorError
from rlvisitor.app.presenters.reward_terms import build_reward_terms_section
from rlvisitor.cache.derived.step_table import read_step_table
from rlvisitor.components.common.static_html import to_html
from tests.support.browser import COMMAND
from tests.support.envs import Corridor, move_right
from tests.support.reward_terms import Delivery


def test_reward_terms_have_known_remainder_in_each_condition(workspace):
    [agent] = workspace.record(move_right, Delivery(crash_seeds=[1]), episodes=2, name="a", frames=False)
    workspace.record(lambda state: 0, Delivery(), episodes=1, max_steps=2, name="<b>", frames=False)
    totals = workspace.reward_terms(agent)
    [checkpoint] = totals.checkpoints
    assert [(episode.terms, episode.remainder, episode.outcome) for episode in checkpoint.episodes] == [
        ({"reward_progress": 4, "reward_goal": 10}, -1, "success"),
        ({"reward_progress": 5, "reward_goal": 0}, -51.25, "failure"),
    ]
    assert (checkpoint.terms, checkpoint.remainder, checkpoint.mean_return) == (
        {"reward_progress": 4.5, "reward_goal": 5},
        -26.125,
        agent.mean_return,
    )
    assert workspace.steps()["reward_remainder"].tolist()[:9] == [-0.25] * 8 + [-50.25]

    capped_agent = workspace.agents()[1]
    assert workspace.reward_terms().omitted_agents == [capped_agent.id]
    capped_totals = workspace.reward_terms(condition=capped_agent.default_group.name)
    assert [(item.agent, item.remainder) for item in capped_totals.checkpoints] == [(capped_agent.id, -0.5)]
    with pytest.raises(VisitorError, match=r"condition 'windy'. Available conditions: .*max 2 steps"):
        workspace.reward_terms(condition="windy")

    section = to_html(build_reward_terms_section(read_step_table(workspace.store, workspace.agents())))
    assert "reward_progress<b>4.5</b>" in section
    assert "remainder<b>-26.12</b>" in section


def test_reward_terms_command_prints_checkpoint_and_episodes(workspace):
    [agent] = workspace.record(move_right, Delivery(), episodes=1, frames=False)
    arguments = ["reward-terms", agent.id, "--workspace", str(workspace.store.root)]
    result = json.loads(subprocess.run([*COMMAND, *arguments, "--json"], capture_output=True).stdout)
    assert result == workspace.reward_terms(agent).model_dump()
    lines = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True).stdout.splitlines()
    assert lines[0].split()[-4:] == ["Return", "reward_progress", "reward_goal", "Remainder"]
    assert lines[2].split() == [agent.episodes[0].id, "13", "4", "10", "-1"]


def test_agent_without_terms_has_no_checkpoint_or_report_section(workspace):
    [agent] = workspace.record(move_right, Corridor(3), episodes=1, frames=False)
    assert workspace.reward_terms(agent).checkpoints == []
    assert build_reward_terms_section(read_step_table(workspace.store, [agent])) is None


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("env_id", "expected_names"),
    [
        ("Hopper-v5", {"reward_forward", "reward_ctrl", "reward_survive"}),
        ("Swimmer-v4", {"reward_fwd", "reward_ctrl"}),
        ("InvertedDoublePendulum-v5", {"reward_survive", "distance_penalty", "velocity_penalty"}),
    ],
)
def test_mujoco_terms_sum_to_return(workspace, env_id, expected_names):
    env, rng = gym.make(env_id), np.random.default_rng(0)
    [agent] = workspace.record(
        lambda state: rng.uniform(-1, 1, env.action_space.shape).astype(np.float32),
        env,
        episodes=2,
        max_steps=20,
        frames=False,
    )
    [checkpoint] = workspace.reward_terms().checkpoints
    assert (checkpoint.weights, checkpoint.remainder) == (dict.fromkeys(expected_names, 1), 0)
    assert sum(checkpoint.terms.values()) == pytest.approx(agent.mean_return)
