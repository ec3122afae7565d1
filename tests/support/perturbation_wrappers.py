"""Custom perturbation wrappers, which take the environment and a strength."""

import os
import time

import gymnasium as gym

RAISE, EXIT, HANG = 1, 2, 3


class Faulty(gym.Wrapper):
    """Fails in `step` in the way that its strength names, and changes nothing at any other strength."""

    def __init__(self, env, strength):
        super().__init__(env)
        self.strength = strength

    def step(self, action):
        if self.strength == RAISE:
            raise RuntimeError("the solver diverged")
        if self.strength == EXIT:
            os._exit(3)
        if self.strength == HANG:
            time.sleep(600)
        return self.env.step(action)


class FailOnSeed(gym.Wrapper):
    """Fails in `reset` on the seed that equals its strength."""

    def __init__(self, env, strength):
        super().__init__(env)
        self.failing_seed = strength

    def reset(self, *, seed=None, options=None):
        if seed == self.failing_seed:
            raise RuntimeError("no valid start state")
        return self.env.reset(seed=seed, options=options)


class FailOnClose(gym.Wrapper):
    """Fails in `close`."""

    def __init__(self, env, strength):
        super().__init__(env)

    def close(self):
        raise RuntimeError("the connection is lost")


def stack_frames(env, strength):
    return gym.wrappers.FrameStackObservation(env, strength)
