import numpy as np
import pytest

from rlvisitor.app.demos import DEMOS
from rlvisitor.app.workflows.common.simulators import create_simulator
from tests.support.stored_agents import add_stump


@pytest.fixture
def atari_agent_id(workspace):
    checkpoint_path = DEMOS["breakout"].directories[0] / "rl_model_7841792_steps.zip"
    [agent] = workspace.record(checkpoint_path, episodes=1, max_steps=1, frames=False)
    return agent.id


def collect_observations(simulator, seed):
    simulator.reset(seed)
    return np.array([simulator.step(np.array(t % 4)).observation[""] for t in range(50)])


def test_create_simulator_reuses_only_idle_untrusted_emulator(workspace, atari_agent_id):
    def open_simulator(trust=False):
        return create_simulator(workspace.store, atari_agent_id, trust=trust, enable_rendering=False)

    with open_simulator() as first:
        collect_observations(first, seed=1)
    with open_simulator(trust=True) as trusted_simulator:
        expected = collect_observations(trusted_simulator, seed=2)
    with open_simulator() as reused_simulator, open_simulator() as concurrent_simulator:
        np.testing.assert_array_equal(collect_observations(reused_simulator, seed=2), expected)
    assert reused_simulator is first
    assert first not in (trusted_simulator, concurrent_simulator)


def test_create_simulator_does_not_reuse_an_emulator_with_other_arguments(workspace, atari_agent_id):
    probabilities = []
    for env_args in (None, {"repeat_action_probability": 0.5}, None):
        with create_simulator(
            workspace.store, atari_agent_id, trust=False, enable_rendering=False, env_args=env_args
        ) as simulator:
            probabilities.append(simulator.env.unwrapped.ale.getFloat("repeat_action_probability"))
    assert probabilities[0] == probabilities[2] != probabilities[1] == 0.5


def test_create_simulator_does_not_reuse_other_environments(workspace):
    agent_id, simulators = add_stump(workspace), []
    for enable_rendering in (False, False, True):
        with create_simulator(
            workspace.store, agent_id, trust=False, enable_rendering=enable_rendering
        ) as simulator:
            simulators.append(simulator)
    assert simulators[0] is not simulators[1]
    assert [simulator.env.render_mode for simulator in simulators] == [None, None, "rgb_array"]
