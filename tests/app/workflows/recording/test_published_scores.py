"""Recorded returns match the published scores, with no episode dropped."""

from pathlib import Path

import pytest

ZOO = Path(__file__).parents[5] / "shared" / "real" / "zoo"

# Mean and standard deviation, measured under Stable-Baselines3's own wrappers. See docs/demos.md.
DEMO_SCORES = {
    "seaquest": [(90, 18), (192, 75), (1124, 262), (2366, 449), (10_038, 4895)],
    "breakout": [(62, 25), (215, 107), (407, 49)],
    "mspacman": [(1916, 372), (1813, 562)],
}
# From RL Baselines3 Zoo's benchmark.md.
ZOO_SCORES = {
    "a2c/Pendulum-v1_1": (-163, 103),
    "ars/MountainCar-v0_1": (-122, 33),
    "dqn/CartPole-v1_1": (500, 0),
    "dqn/MountainCar-v0_1": (-101, 10),
    "ppo/LunarLander-v2_1": (242, 32),
    "ppo/MountainCar-v0_1": (-110, 19),
    "qrdqn/CartPole-v1_1": (500, 0),
    "sac/Pendulum-v1_1": (-157, 89),
    "tqc/Pendulum-v1_1": (-151, 88),
    "trpo/MountainCar-v0_1": (-107, 13),
}


@pytest.mark.parametrize("name", DEMO_SCORES)
def test_demo_returns_match_published_scores(workspace, name):
    episodes = {"seaquest": 5, "breakout": 5, "mspacman": 20}[name]
    agents = workspace.demo(name, episodes=episodes, frames=False)
    assert [len(agent.episodes) for agent in agents] == [episodes] * len(agents)
    if name == "seaquest":
        # The untrained agent's range is narrow and its episodes short.
        [agents[0]] = workspace.record(agents[0].id, episodes=20 - episodes, seed=episodes, frames=False)
        assert len(agents[0].episodes) == 20
    assert [agent.mean_return for agent in agents] == [
        pytest.approx(mean, abs=std) for mean, std in DEMO_SCORES[name]
    ]
    if name == "breakout":
        [stall] = [
            finding
            for finding in workspace.findings()
            if finding.kind == "stall" and finding.agent == agents[-1].id
        ]
        assert stall.end - stall.start > 1000
        assert not workspace.episode(stall.episode).rewards[stall.start : stall.end].any()


@pytest.mark.skipif(not ZOO.exists(), reason="needs a copy of DLR-RM/rl-trained-agents")
def test_rl_zoo_returns_match_published_scores(workspace):
    agents = workspace.record([ZOO / run for run in ZOO_SCORES], episodes=10, frames=False)
    assert [warning for agent in agents for warning in agent.warnings] == []
    assert {finding.kind for finding in workspace.findings() if "ars" not in finding.agent} == set()
    returns_by_run = {agent.spec.run: agent.mean_return for agent in agents}
    assert list(returns_by_run.values()) == [
        pytest.approx(mean, abs=std) for mean, std in ZOO_SCORES.values()
    ]
