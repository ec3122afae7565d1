import json

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rlvisitor.analysis.core.hyperparameters import extract_hyperparameters, get_spec_hyperparameters
from rlvisitor.analysis.core.specs import EnvConfig, WrapperConfig
from tests.support.step_tables import make_agent_spec


def test_extract_hyperparameters_drops_what_varies_per_run():
    config = {
        "seed": 3,
        "env": {"seed": 103, "name": "maze"},
        "lr": "3e-4",
        "buffer_size": 1e5,
        "net": {"sizes": (np.int64(64), 64), "activation": "<class 'torch.nn.ReLU'>"},
        "num_steps": 128,
        "time_limit": 10,
        "log_dir": "out",
        "exp_name": "a3",
        "device": "cuda:1",
        "start_time": 1.5,
        "wandb": {"id": "x"},
        "output": "/data/a3",
        "global_step": 7,
        "total_timesteps": 10,
        "api_key": "k",
        "runName": "b",
    }
    assert extract_hyperparameters({"lr": 1}, config) == (
        {
            "lr": 0.0003,
            "env.name": "maze",
            "buffer_size": 100000,
            "net.sizes": [64, 64],
            "net.activation": "ReLU",
            "num_steps": 128,
            "time_limit": 10,
        },
        3,
    )


def test_get_spec_hyperparameters():
    wrapper = WrapperConfig(path="gymnasium.wrappers.TimeLimit", arguments={"max_episode_steps": 9})
    env = EnvConfig(id="World-v0", arguments={"g": 9.5}, wrappers=(wrapper,), frame_stack=4)
    assert get_spec_hyperparameters(make_agent_spec(algorithm="PPO", env=env)) == {
        "algorithm": "PPO",
        "wrappers": ["TimeLimit"],
        "TimeLimit.max_episode_steps": 9,
        "frame_stack": 4,
        "env.g": 9.5,
    }


VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text() | st.binary() | st.dates(),
    lambda children: st.lists(children) | st.dictionaries(st.text(), children),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=25)
@given(st.dictionaries(st.text(), VALUES, max_size=4))
def test_extract_hyperparameters_gives_strict_json(config):
    hyperparameters = extract_hyperparameters(config).hyperparameters
    assert json.loads(json.dumps(hyperparameters, allow_nan=False)) == hyperparameters
