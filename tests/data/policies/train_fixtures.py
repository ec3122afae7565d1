"""Trains the tiny agents in this directory, each with its own framework, and stores that framework's outputs.

Usage: python train_fixtures.py NAME, with skrl 2.1.1, rsl-rl-lib 6.1.0, tianshou 2.1.0 or rl-games 1.6.5.
"""

import copy
import json
import shutil
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
import yaml

ROOT = Path(__file__).parent


def make_observations(env_id):
    size = gym.make(env_id).observation_space.shape[0]
    return torch.tensor(np.random.default_rng(0).uniform(-2, 2, (16, size)).round(2), dtype=torch.float32)


def write_expected(directory, env_id, **outputs):
    arrays = {"observations": make_observations(env_id), **outputs}
    content = {
        name: torch.as_tensor(rows).detach().double().round(decimals=6).tolist()
        for name, rows in arrays.items()
    }
    (directory / "expected.json").write_text(json.dumps({"env": env_id, **content}) + "\n")


def write_config(directory, config):
    (directory / "params").mkdir()
    (directory / "params/agent.yaml").write_text(yaml.dump(config))


def remove_source_paths(script_file):
    with zipfile.ZipFile(script_file) as archive:
        members = {name: archive.read(name) for name in archive.namelist() if not name.endswith(".debug_pkl")}
    with zipfile.ZipFile(script_file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def train_skrl(directory):
    from skrl.envs.wrappers.torch import wrap_env
    from skrl.utils.runner.torch import Runner

    network = [{"name": "net", "input": "OBSERVATIONS", "layers": [8, 8], "activations": "elu"}]
    experiment = {"directory": str(ROOT), "experiment_name": directory.name}
    config = {
        "seed": 0,
        "models": {
            "separate": False,
            "policy": {"class": "GaussianMixin", "network": network, "output": "2 * tanh(ACTIONS)"},
            "value": {"class": "DeterministicMixin", "network": network, "output": "ONE"},
        },
        "memory": {"class": "RandomMemory", "memory_size": -1},
        "agent": {
            "class": "PPO",
            "rollouts": 200,
            "discount_factor": 0.9,
            "learning_rate": 0.01,
            "observation_preprocessor": "RunningStandardScaler",
            "value_preprocessor": "RunningStandardScaler",
            "experiment": experiment | {"write_interval": 400, "checkpoint_interval": 400},
        },
        "trainer": {"class": "SequentialTrainer", "timesteps": 800, "disable_progressbar": True},
    }
    runner = Runner(wrap_env(gym.make("Pendulum-v1")), copy.deepcopy(config))
    runner.run()
    agent = runner.agent
    inputs = {"observations": agent._observation_preprocessor(make_observations("Pendulum-v1"))}
    actions = agent.policy.act(inputs, role="policy")[1]["mean_actions"]
    values = agent._value_preprocessor(agent.value.act(inputs, role="value")[0], inverse=True)
    write_expected(directory, "Pendulum-v1", actions=actions, values=values[:, 0])
    config["agent"]["experiment"]["directory"] = "runs"
    write_config(directory, config)


def train_rsl_rl(directory):
    from rsl_rl.runners import OnPolicyRunner
    from tensordict import TensorDict

    class VectorEnv:
        num_envs, num_actions, max_episode_length, device, cfg = 2, 1, 200, "cpu", None

        def __init__(self):
            self.envs = gym.make_vec("Pendulum-v1", 2, vector_kwargs={"autoreset_mode": "SameStep"})
            self.observations = self.envs.reset(seed=0)[0]

        def get_observations(self):
            return TensorDict({"policy": torch.tensor(self.observations)}, [2])

        def step(self, actions):
            self.observations, rewards, _, dones, _ = self.envs.step(actions.numpy())
            return self.get_observations(), torch.tensor(rewards).float(), torch.tensor(dones), {}

    model = {"class_name": "MLPModel", "hidden_dims": (8, 8), "activation": "selu", "obs_normalization": True}
    config = {
        "num_steps_per_env": 200,
        "save_interval": 2,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "algorithm": {"class_name": "PPO", "gamma": 0.9},
        "actor": model | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": model | {"activation": "tanh"},
    }
    runner = OnPolicyRunner(VectorEnv(), copy.deepcopy(config), str(directory))
    runner.learn(3)
    observations = TensorDict({"policy": make_observations("Pendulum-v1")}, [16])
    actions = runner.get_inference_policy()(observations).clamp(-2, 2)
    write_expected(directory, "Pendulum-v1", actions=actions, values=runner.alg.critic(observations)[:, 0])
    runner.export_policy_to_jit(str(directory / "exported"))
    remove_source_paths(directory / "exported/policy.pt")
    shutil.rmtree(directory / "git", ignore_errors=True)
    write_config(directory, config)


def run_tianshou_trainer(algorithm, envs, params_class, directory, **params):
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.utils import TensorboardLogger
    from torch.utils.tensorboard import SummaryWriter

    algorithm.run_training(
        params_class(
            training_collector=Collector(algorithm, envs, VectorReplayBuffer(1000, 1)),
            test_collector=Collector(algorithm, envs),
            max_epochs=2,
            epoch_num_steps=200,
            test_step_num_episodes=2,
            logger=TensorboardLogger(SummaryWriter(directory)),
            show_progress=False,
            **params,
        )
    )


def train_tianshou_ppo(directory):
    from tianshou.algorithm import PPO
    from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Batch
    from tianshou.env import DummyVectorEnv, VectorEnvNormObs
    from tianshou.trainer import OnPolicyTrainerParams
    from tianshou.utils.net.common import Net
    from tianshou.utils.net.continuous import ContinuousActorProbabilistic, ContinuousCritic

    envs = VectorEnvNormObs(DummyVectorEnv([lambda: gym.make("Pendulum-v1")]))
    actor_net, critic_net = (Net(state_shape=3, hidden_sizes=[8, 8], activation=torch.nn.Tanh) for _ in "ab")
    policy = ProbabilisticActorPolicy(
        actor=ContinuousActorProbabilistic(preprocess_net=actor_net, action_shape=1, unbounded=True),
        dist_fn=lambda parameters: torch.distributions.Independent(
            torch.distributions.Normal(*parameters), 1
        ),
        action_space=envs.action_space[0],
        deterministic_eval=True,
    )
    critic = ContinuousCritic(preprocess_net=critic_net)
    algorithm = PPO(policy=policy, critic=critic, optim=AdamOptimizerFactory(lr=0.01))
    run_tianshou_trainer(algorithm, envs, OnPolicyTrainerParams, directory, collection_step_num_env_steps=200)
    torch.save({"model": algorithm.state_dict(), "obs_rms": envs.get_obs_rms()}, directory / "policy.pth")
    observations = envs.get_obs_rms().norm(make_observations("Pendulum-v1").numpy())
    actions = policy.map_action(policy(Batch(obs=observations, info={})).act.detach())
    write_expected(directory, "Pendulum-v1", actions=actions, values=critic(observations)[:, 0])


def train_tianshou_c51(directory):
    from tianshou.algorithm import C51
    from tianshou.algorithm.modelfree.c51 import C51Policy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Batch
    from tianshou.env import DummyVectorEnv
    from tianshou.trainer import OffPolicyTrainerParams
    from tianshou.utils.net.common import Net

    envs = DummyVectorEnv([lambda: gym.make("CartPole-v1")])
    heads = ({"hidden_sizes": [4]}, {"hidden_sizes": [4]})
    model = Net(
        state_shape=4, action_shape=2, hidden_sizes=[8], softmax=True, num_atoms=5, dueling_param=heads
    )
    policy = C51Policy(model, envs.action_space[0], num_atoms=5, v_min=0, v_max=20, eps_training=0.5)
    algorithm = C51(policy=policy, optim=AdamOptimizerFactory(lr=0.01), target_update_freq=10)
    run_tianshou_trainer(
        algorithm,
        envs,
        OffPolicyTrainerParams,
        directory,
        collection_step_num_env_steps=10,
        update_step_num_gradient_steps_per_sample=0.1,
    )
    torch.save(algorithm.state_dict(), directory / "policy.pth")
    output = policy(Batch(obs=make_observations("CartPole-v1"), info={}))
    values = policy.compute_q_value(output.logits, None).amax(1)
    write_expected(directory, "CartPole-v1", actions=output.act, values=values)


def train_rl_games(directory):
    import rl_games
    from rl_games.common import env_configurations, ivecenv, vecenv
    from rl_games.torch_runner import Runner

    class VectorEnv(ivecenv.IVecEnv):
        """A replacement for rl_games' own vector environment, which needs Ray."""

        def __init__(self, _name, count, **_):
            self.envs = gym.make_vec("Pendulum-v1", count, vector_kwargs={"autoreset_mode": "SameStep"})

        def reset(self):
            return self.envs.reset(seed=0)[0]

        def step(self, actions):
            observations, rewards, _, dones, _ = self.envs.step(actions)
            return observations, rewards, dones, {}

        def get_env_info(self):
            return {
                "observation_space": self.envs.single_observation_space,
                "action_space": self.envs.single_action_space,
            }

    vecenv.register("SYNC", VectorEnv)
    env_configurations.register(
        "Pendulum-v1", {"vecenv_type": "SYNC", "env_creator": lambda **_: gym.make("Pendulum-v1")}
    )
    config = yaml.safe_load((Path(rl_games.__file__).parent / "configs/ppo_pendulum_torch.yaml").read_text())
    config["params"]["seed"] = 1
    config["params"]["network"]["mlp"]["units"] = [8, 8]
    del config["params"]["config"]["env_config"]
    config["params"]["config"] |= {
        "env_name": "Pendulum-v1",
        "device": "cpu",
        "device_name": "cpu",
        "torch_compile": False,
        "normalize_input": True,
        "normalize_value": True,
        "num_actors": 2,
        "horizon_length": 256,
        "minibatch_size": 128,
        "max_epochs": 2,
        "save_best_after": 100,
        "save_frequency": 1,
        "full_experiment_name": directory.name,
    }
    trained_config = copy.deepcopy(config)
    trained_config["params"]["config"]["train_dir"] = str(ROOT)
    runner = Runner()
    runner.load(trained_config)
    runner.run({"train": True})
    player = runner.create_player()
    player.restore(str(max((directory / "nn").glob("last_*_ep_2_*"))))
    player.has_batch_dimension = True
    observations = make_observations("Pendulum-v1")
    values = player.model({"is_train": False, "obs": observations})["values"][:, 0]
    write_expected(
        directory, "Pendulum-v1", actions=player.get_action(observations, True), values=values / 0.01
    )
    write_config(directory, config)


if __name__ == "__main__":
    output_directory = ROOT / sys.argv[1]
    shutil.rmtree(output_directory, ignore_errors=True)
    torch.manual_seed(0)
    # torch 2.16 no longer exports this function, which rsl_rl and rl_games call.
    torch.jit.script = torch.jit._script.script
    globals()[f"train_{sys.argv[1]}"](output_directory)
    for index, event_file in enumerate(sorted(output_directory.rglob("events.out.tfevents.*"))):
        event_file.rename(event_file.with_name(f"events.out.tfevents.{index}.host"))
