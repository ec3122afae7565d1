"""Branching from a recorded step, which is reached by replaying the episode's seed and actions."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from random import Random
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from numpy.random import Generator

from rlvisitor.analysis.core.agent_protocol import Agent, FastInferencePath, PolicyOutput
from rlvisitor.analysis.core.arrays import Array, Observation, add_batch_axis
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.envs.raw_reward_monitor import iter_env_layers
from rlvisitor.analysis.envs.replay import is_recorded_state
from rlvisitor.analysis.envs.rollout import create_action_rng, seed_global_rngs
from rlvisitor.analysis.envs.simulator import Simulator, TimeStep
from rlvisitor.analysis.envs.space_specs import Env

# The number of steps between the snapshots that serve branches from other steps.
SNAPSHOT_INTERVAL = 16


class PrefixReplayError(VisitorError):
    """A recorded episode cannot be reproduced up to the branch step."""


@dataclass
class ReplayCache:
    """The intermediate states of one episode's replay, which all its prefixes share."""

    simulator: Simulator | None = None
    snapshots: dict[int, Callable[[], None]] = field(default_factory=dict)
    """By step, a function that restores `simulator` to it."""
    action_rng_states: list[Mapping[str, Any]] = field(default_factory=list)
    """By step, the state of the RNG that sampled its action."""


@dataclass
class EpisodePrefix:
    """A recorded episode up to the branch step, which is step `len(actions)`."""

    seed: int
    actions: Array
    rewards: Array
    state: Observation
    """The state at the branch step, before frame stacking and normalisation."""
    rng_was_used: Callable[[], bool] = bool
    """Returns whether the environment has used an RNG since the last `replay_to_step`."""
    cache: ReplayCache = field(default_factory=ReplayCache)

    def replay_to_step(
        self, simulator: Simulator, branch_seed: int | None, recurrent_agent: Agent | None = None
    ) -> tuple[TimeStep, object]:
        """Replay the prefix in `simulator`, and then reseed the environment's RNGs with `branch_seed`.

        If `branch_seed` is None, they continue the episode's random stream. The caller must then have seeded
        the global RNGs with `seed`.

        Returns:
            The branch step, and the hidden state of `recurrent_agent` after the prefix's observations.

        Raises:
            PrefixReplayError: If the episode ends early, or a reward or the final state differs.
        """
        # A restored emulator has a stale screen, so the last `frame_stack + 1` steps are always replayed.
        snapshot_step = len(self.actions) - simulator.config.frame_stack - 1
        hidden_state = None
        if self.cache.simulator is not simulator:
            self.cache.simulator, self.cache.snapshots = simulator, {}
        snapshots, rewards = self.cache.snapshots, self.rewards.tolist()
        with nullcontext() if branch_seed is None else seed_global_rngs(self.seed):
            time_step = simulator.reset(self.seed)
            if first_step := max((t for t in snapshots if t <= snapshot_step), default=0):
                snapshots[first_step]()
            for t in range(first_step, len(self.actions)):
                if (
                    first_step < t <= snapshot_step
                    and (t == snapshot_step or t % SNAPSHOT_INTERVAL == 0)
                    and not recurrent_agent
                    and (snapshot := simulator.create_snapshot())
                ):
                    snapshots[t] = snapshot
                if recurrent_agent:
                    output = recurrent_agent.act(add_batch_axis(time_step.observation), hidden_state)
                    hidden_state = output.hidden_state
                time_step = simulator.step(self.actions[t])
                hidden_state = None if time_step.restarted else hidden_state
                # `np.isclose` takes as long as a step of a small environment.
                is_same_reward = time_step.reward == rewards[t] or np.isclose(
                    time_step.reward, rewards[t], equal_nan=True
                )
                if time_step.terminated or time_step.truncated or not is_same_reward:
                    raise _create_mismatch_error(simulator, t)
        if not is_recorded_state(time_step, simulator, self.state):
            raise _create_mismatch_error(simulator, len(self.actions))
        if branch_seed is not None:
            self.rng_was_used = reseed_env_rngs(simulator.env, branch_seed)
        return time_step, hidden_state

    def restore_action_rng(self, rng: Generator, agent: Agent, observation: Observation) -> None:
        """Set `rng` to the state in which it sampled the action of the branch step.

        The number of values that `agent` draws does not depend on its input, so any `observation` serves.
        """
        states, batch = self.cache.action_rng_states, add_batch_axis(observation)
        if not states:
            states.append(create_action_rng(self.seed).bit_generator.state)
        rng.bit_generator.state = states[-1]
        fast_path: FastInferencePath | None = getattr(agent, "fast_path", None)
        for index in range(len(self.actions) + 1 - len(states)):
            if fast_path:
                fast_path.select_action(batch, [rng], index == 0)
            else:
                agent.act(batch, None, [rng])
            states.append(rng.bit_generator.state)
        rng.bit_generator.state = states[len(self.actions)]


def reseed_env_rngs(env: Env, seed: int) -> Callable[[], bool]:
    """Reseed the RNGs of `env` and its wrappers, and return a function that reports whether any was used."""
    unwrapped_env: Any = env.unwrapped
    has_sticky_actions = (
        hasattr(unwrapped_env, "ale") and unwrapped_env.ale.getFloat("repeat_action_probability") > 0
    )
    if has_sticky_actions:
        # The emulator applies a new seed only when it loads the ROM.
        emulator_state = unwrapped_env.ale.cloneState(include_rng=False)
        unwrapped_env.seed_game(seed)
        unwrapped_env.load_game()
        unwrapped_env.ale.restoreState(emulator_state)
    attributes = [
        unwrapped_env.np_random,
        *(value for layer in iter_env_layers(env) for value in vars(layer).values()),
    ]
    state_getters: list[Callable[[], object]] = []
    for index, value in enumerate(attributes):
        seed_sequence = np.random.SeedSequence([seed, 2, index])
        if isinstance(value, Generator):
            value.bit_generator.state = type(value.bit_generator)(seed_sequence).state
            state_getters.append(partial(getattr, value.bit_generator, "state"))
        elif isinstance(value, np.random.RandomState | Random):
            value.seed(seed_sequence.generate_state(1).item())
            state_getters.append(value.getstate if isinstance(value, Random) else value.get_state)

    def read_rng_states() -> list[object]:
        return [get_state() for get_state in state_getters]

    initial_states = read_rng_states()
    return lambda: has_sticky_actions or not data_equivalence(initial_states, read_rng_states(), exact=True)


def _create_mismatch_error(simulator: Simulator, t: int) -> PrefixReplayError:
    return PrefixReplayError(
        f"{simulator.config.id} cannot replay this episode: with the same seed and actions, step {t:,} "
        "differs from the recording. The environment may have unseeded randomness, or be another version."
    )


class ForcedActionAgent:
    """An agent that takes `action` for its first `step_count` steps, then follows `agent`. Single use."""

    def __init__(self, agent: Agent, action: Array, step_count: int) -> None:
        self._agent, self._action, self._remaining_steps = agent, action, step_count
        self._agent_fast_path: Any = getattr(agent, "fast_path", None)

    @property
    def fast_path(self) -> FastInferencePath | None:
        return self if self._agent_fast_path else None

    def act(
        self,
        observations: Observation,
        hidden_state: object = None,
        rngs: Sequence[Generator] | None = None,
        masks: Array | None = None,
    ) -> PolicyOutput:
        output = self._agent.act(observations, hidden_state, rngs, masks)
        return replace(output, actions=self._override_actions(output.actions))

    def select_action(
        self, observations: Observation, rngs: Sequence[Generator] | None, is_first: bool
    ) -> tuple[Array, Observation]:
        actions, intermediates = self._agent_fast_path.select_action(observations, rngs, is_first)
        return self._override_actions(actions), intermediates

    def compute_signals(self, intermediates: Observation) -> dict[str, Array]:
        signals: dict[str, Array] = self._agent_fast_path.compute_signals(intermediates)
        return signals

    def _override_actions(self, actions: Array) -> Array:
        self._remaining_steps -= 1
        if self._remaining_steps < 0:
            return actions
        return self._action.astype(actions.dtype).reshape(actions.shape)
