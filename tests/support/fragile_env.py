"""A working environment, whose previous version hangs when it is created."""

import time

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

from rlvisitor.analysis.core.specs import EnvConfig

FRAGILE_ENV = EnvConfig(id="Fragile-v1", imports=(__name__,))


def create_hanging_env(**_arguments):
    time.sleep(600)


gym.register("Fragile-v0", create_hanging_env)
gym.register("Fragile-v1", CartPoleEnv, max_episode_steps=20)
