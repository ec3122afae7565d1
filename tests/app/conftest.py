import pytest
from stable_baselines3 import PPO

from tests.support.files import save_zoo_run


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """The directory of an RL Zoo run on CartPole with two checkpoints."""
    directory = tmp_path_factory.mktemp("logs") / "CartPole-v1_1"
    final_model = PPO("MlpPolicy", "CartPole-v1", seed=1)
    final_model.num_timesteps = 2000
    save_zoo_run(directory, final_model, "CartPole-v1")
    PPO("MlpPolicy", "CartPole-v1", seed=2).save(directory / "rl_model_0_steps.zip")
    return directory
