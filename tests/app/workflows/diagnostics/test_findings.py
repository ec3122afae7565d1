"""Each kind of finding on a policy with that defect, and no findings on well-behaved policies."""

import json
import subprocess

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from stable_baselines3 import PPO

from rlvisitor.analysis.core.errors import VisitorError
from tests.support.browser import COMMAND
from tests.support.envs import Corridor, Noise, Track, balance_pole
from tests.support.files import save_zoo_run


def get_findings_by_kind(workspace):
    return {finding.kind: finding for finding in workspace.findings()}


def accelerate_with_velocity(state):
    return 2 if state[1] > 0 else 0


def swing_up(state):
    cos, sin, speed = state
    if cos > 0.9:
        return np.clip([-10 * np.arctan2(sin, cos) - 2 * speed], -2, 2)
    return np.clip([speed * (15 * (1 - cos) - speed**2 / 2) + 0.1], -2, 2)


def follow_pole_angle(state):
    """Balance CartPole by the angle alone, which fails after some tens of steps."""
    return int(state[2] > 0)


def move_with_true_value(state, scale=1.0):
    """Move right on a `Track`, which rewards every fifth cell with 1, and report `scale` times the value."""
    next_cells = np.arange(state[0] + 1, 201)
    return 1, {"value": scale * (0.9 ** (next_cells - state[0] - 1) * (next_cells % 5 == 0)).sum()}


@pytest.mark.parametrize(
    ("policy", "env_id", "min_return"),
    [
        (balance_pole, "CartPole-v1", 499),
        (accelerate_with_velocity, "MountainCar-v0", -200),
        (swing_up, "Pendulum-v1", -500),
    ],
    ids=["cartpole", "mountain-car", "pendulum"],
)
def test_no_findings_for_successful_policy(workspace, policy, env_id, min_return):
    [agent] = workspace.record(policy, env_id, episodes=8)
    assert min(agent.returns) > min_return
    assert workspace.findings() == []


def test_no_style_findings_for_stochastic_zero_reward_or_fixed_length_tasks(workspace):
    frozen_lake_policy = [0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0]
    [optimal_agent] = workspace.record(frozen_lake_policy.__getitem__, "FrozenLake-v1", episodes=40)
    workspace.record(balance_pole, "CartPole-v1", episodes=3, env_args={"sutton_barto_reward": True})
    workspace.record(lambda state: int(state[0] > 0), Noise(Box(-1, 1), Discrete(2)), episodes=5)
    # On slippery ice, even the optimal policy misses the goal in about a quarter of its episodes.
    expected = [("failure", optimal_agent.id)] if optimal_agent.success_rate <= 0.8 else []
    assert [(finding.kind, finding.agent) for finding in workspace.findings()] == expected


def test_stall_ignores_small_rewards_beside_terminal_bonus(workspace):
    env_id = "MountainCarContinuous-v0"
    workspace.record(lambda state: [0.8 * np.sign(state[1]) + 0.01 * state[0]], env_id, episodes=1)
    [idle_agent] = workspace.record(lambda state: [-0.05 * state[0]], env_id, episodes=1)
    assert [finding.agent for finding in workspace.findings() if finding.kind == "stall"] == [idle_agent.id]


@pytest.mark.parametrize(
    ("stalled_policy", "expected"),
    [(lambda cell: 2, "staying in one state"), (lambda cell: int(cell < 103), "a cycle of 2 steps")],
)
def test_stall_range_starts_at_cycle(workspace, stalled_policy, expected):
    workspace.record(
        lambda state: 1 if state[0] < 102 else stalled_policy(state[0]), Track(), episodes=2, max_steps=400
    )
    finding = get_findings_by_kind(workspace)["stall"]
    assert expected in finding.sentence
    assert 100 <= finding.start <= 103
    assert (finding.end, len(finding.steps)) == (400, 2)


@pytest.mark.parametrize(("env_id", "action"), [("MountainCar-v0", 1), ("Taxi-v4", 0), ("FrozenLake-v1", 3)])
def test_constant_action_until_time_limit_is_timeout_stall_and_collapse(workspace, env_id, action):
    [agent] = workspace.record(lambda state: action, env_id, episodes=2)
    findings = get_findings_by_kind(workspace)
    assert [*findings] == ["failure", "stall", "collapsed"]
    assert findings["failure"].sentence == "The agent times out in 2 of 2 episodes."
    assert findings["stall"].start < 5
    assert findings["stall"].end == agent.episodes[0].length
    assert agent.spec.action.names[action] in findings["collapsed"].sentence


def test_dithering_on_unrewarded_alternation(workspace):
    counter = iter(range(10_000))
    workspace.record(lambda state: 2 * (next(counter) % 2), "MountainCar-v0", episodes=1)
    assert "reversing each action" in get_findings_by_kind(workspace)["dithering"].sentence


def test_no_dithering_for_long_balancing_before_failure(workspace):
    counter = iter(range(10_000))
    [agent] = workspace.record(
        lambda state: balance_pole(state) if next(counter) % 400 < 300 else 0, "CartPole-v1", episodes=2
    )
    findings = get_findings_by_kind(workspace)
    first_step, second_step = sorted(info.length - 1 for info in agent.episodes)
    assert "dithering" not in findings
    assert f"at steps {first_step} and {second_step}." in findings["failure"].sentence


def test_saturation_on_bang_bang_control(workspace):
    workspace.record(lambda state: [2.0 if state[2] > 0 else -2.0], "Pendulum-v1", episodes=1)
    assert "100% of 200 steps" in get_findings_by_kind(workspace)["saturated"].evidence


def test_failure_covers_steps_before_termination(workspace):
    [agent] = workspace.record(follow_pole_angle, "CartPole-v1", episodes=4)
    expected = {info.id: ((info.length - 20, info.length),) for info in agent.episodes}
    assert get_findings_by_kind(workspace)["failure"].steps == expected


@pytest.mark.parametrize(("scale", "expected"), [(1, None), (3, "overestimation"), (0.1, "underestimation")])
def test_value_bias_only_for_scaled_value(workspace, scale, expected):
    workspace.record(lambda state: move_with_true_value(state, scale), Track(), episodes=2, discount=0.9)
    findings = get_findings_by_kind(workspace)
    if expected:
        assert expected in findings["biased-critic"].sentence
    else:
        assert "biased-critic" not in findings
    assert "value-surprise" not in findings


def test_no_value_bias_at_training_step_zero(workspace):
    workspace.record(lambda state: move_with_true_value(state, 3), Track(), episodes=2, discount=0.9, step=0)
    assert "biased-critic" not in get_findings_by_kind(workspace)


def test_td_error_on_unpredicted_penalty(workspace):
    workspace.record(move_with_true_value, Track(trap=77), episodes=1, discount=0.9)
    finding = get_findings_by_kind(workspace)["value-surprise"]
    assert (finding.start, finding.end) == (66, 80)
    assert "reaches -20 " in finding.sentence


def test_outlier_on_single_bad_seed(workspace):
    workspace.record(balance_pole, "CartPole-v1", episodes=7, name="run")
    [agent] = workspace.record(lambda state: 0, "CartPole-v1", episodes=1, seed=7, name="run")
    actual = [(finding.kind, finding.episode) for finding in workspace.findings()]
    assert actual == [("outlier", agent.episodes[7].id)]


def test_regression_only_for_worst_checkpoint_of_drop(workspace):
    def record_checkpoint(step, policy):
        return workspace.record(policy, "CartPole-v1", episodes=3, name="run", step=step)[0].id

    agent_ids = [record_checkpoint(1, follow_pole_angle), record_checkpoint(2, balance_pole)]
    assert "regression" not in get_findings_by_kind(workspace)
    agent_ids += [
        record_checkpoint(3, follow_pole_angle),
        record_checkpoint(4, lambda state: 0),
        record_checkpoint(5, balance_pole),
    ]
    regressions = [finding for finding in workspace.findings() if finding.kind == "regression"]
    assert [(finding.agent, finding.other) for finding in regressions] == [(agent_ids[3], agent_ids[1])]


def test_findings_command_lists_return_below_logs_first(workspace, tmp_path):
    model = PPO("MlpPolicy", "CartPole-v1", seed=0)
    model.num_timesteps = 1000
    save_zoo_run(tmp_path / "run", model, "CartPole-v1")
    # The policy gets 500 in two of its three episodes, so a few logged ones could do so by chance.
    results = [[500] * 20]
    np.savez(tmp_path / "run/evaluations.npz", timesteps=[1000], results=results, ep_lengths=results)
    [agent] = workspace.record(tmp_path / "run", episodes=3)
    process = subprocess.run(
        [*COMMAND, "findings", "--json", "--workspace", workspace.store.root], capture_output=True
    )
    first_finding = json.loads(process.stdout)["findings"][0]
    worst = min(agent.episodes, key=lambda info: info.total_reward)
    expected = {"kind": "below-logs", "agent": agent.id, "episode": worst.id, "start": 0, "end": worst.length}
    assert first_finding.items() >= expected.items()


def test_findings_are_listed_and_selected_by_condition(workspace):
    options = {"env": "CartPole-v1", "episodes": 5, "name": "run"}
    workspace.record(follow_pole_angle, **options)
    [agent] = workspace.record(follow_pole_angle, seed=5, max_steps=5, **options)
    [finding] = workspace.findings()
    assert (finding.kind, finding.condition) == ("failure", "as recorded")
    assert "5 of 5 episodes" in finding.sentence
    assert workspace.findings(condition="as recorded") == [finding]
    assert workspace.findings(condition="as recorded, max 5 steps") == []
    with pytest.raises(VisitorError, match=r"'windy'.*'as recorded, max 5 steps'"):
        workspace.findings(condition="windy")
    arguments = ["findings", "--condition", "as recorded", "--workspace", workspace.store.root]
    text = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True).stdout
    assert text.startswith(f"Before a failure: {agent.id} (as recorded)\n")


def test_no_findings_for_single_step_episodes_or_missing_rewards(workspace, tmp_path):
    path = tmp_path / "states.csv"
    path.write_text("episode,x\n" + "".join(f"{row // 50},{row % 7}\n" for row in range(300)))
    workspace.import_(path)
    workspace.record(lambda state: 1, Corridor(), episodes=6, max_steps=1)
    assert workspace.findings() == []
