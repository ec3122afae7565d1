"""The preprocessing of Stable-Baselines3's `AtariWrapper`, with full-game episodes and raw rewards."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from ale_py.env import AtariEnv

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.envs.atari_screen import ScreenBuffer

NOOP, FIRE, AFTER_FIRE = 0, 1, 2


class FullGameAtariWrapper(gym.Wrapper[Array, int, Array, int]):
    """A replacement for `AtariWrapper` with the same arguments and pixel-identical observations.

    In training, a life loss ends the episode and the following reset runs a few steps. Here those steps
    and their rewards belong to the step that lost the life. The wrapper calls the emulator directly, which
    avoids reading the two screens in four that the agent never observes.
    """

    def __init__(
        self,
        env: gym.Env[Array, int],
        noop_max: int = 30,
        frame_skip: int = 4,
        screen_size: int = 84,
        terminal_on_life_loss: bool = True,
        clip_reward: bool = True,
        action_repeat_probability: float = 0.0,
    ) -> None:
        super().__init__(env)
        game = env.unwrapped
        if not isinstance(game, AtariEnv) or game.continuous:
            raise VisitorError("the run used AtariWrapper, which needs an Atari game with discrete actions.")
        self.observation_space = gym.spaces.Box(0, 255, (screen_size, screen_size, 1), np.uint8)
        self.terminal_on_life_loss = terminal_on_life_loss
        self.clip_reward = clip_reward
        self._game = game
        self._ale = game.ale
        # The emulator's seed affects only its sticky actions. Without them, one initial state suffices.
        self._initial_state = (
            None if game.ale.getFloat("repeat_action_probability") else game.ale.cloneState(include_rng=True)
        )
        self._action_set = game._action_set
        self._env_frame_skip = game._frameskip
        self._has_fire_action = "FIRE" in game.get_action_meanings()
        self._noop_max = noop_max
        self._frame_skip = frame_skip
        self._action_repeat_probability = action_repeat_probability
        self._last_action = NOOP
        self._lives = 0
        self._pending_reward = 0.0
        self._screens = ScreenBuffer(self._ale, screen_size)

    @property
    def summary(self) -> str:
        """The wrapper's entry in the agent's pipeline description."""
        env_skip = self._env_frame_skip
        frame_count = f"{env_skip * self._frame_skip}" if isinstance(env_skip, int) else "a varying number of"
        probability = max(self._action_repeat_probability, self._ale.getFloat("repeat_action_probability"))
        sticky_actions = f"sticky actions at {probability:g}" if probability else "no sticky actions"
        return f"AtariWrapper: {frame_count} frames a step, {sticky_actions}, whole games with raw scores"

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        if seed is not None and self._initial_state is not None:
            # A seeded reset reloads the ROM, which takes as long as 100 steps.
            self._game.seed_game(seed)
            self._ale.restoreState(self._initial_state)
            seed = None
        self.env.reset(seed=seed, options=options)
        self._last_action, self._pending_reward = NOOP, 0.0
        for _ in range(self.np_random.integers(1, self._noop_max + 1) if self._noop_max else 0):
            self._step_emulator(NOOP)
        self._fill_screen_buffer()
        self._lives = self._ale.lives()
        self._press_fire()
        return self._screens.get_observation(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        previous_lives = self._lives
        self._repeat_action(action)
        is_life_lost = self._lives < previous_lives
        if is_life_lost and self._lives > 0 and self.terminal_on_life_loss:
            self._repeat_action(NOOP)
            self._press_fire()
        reward, self._pending_reward = self._pending_reward, 0.0
        terminated = self._ale.game_over(with_truncation=False)
        info = {"lives": self._lives}
        return self._screens.get_observation(), reward, terminated, self._ale.game_truncated(), info

    def create_snapshot(self) -> Callable[[], None] | None:
        """Return a function that restores the current state.

        Returns None if the emulator has sticky actions, which a restored state does not reproduce.
        """
        if self._initial_state is None:
            return None
        emulator_state, rng_state = self._ale.cloneState(include_rng=True), self.np_random.bit_generator.state
        last_action, lives = self._last_action, self._lives

        def restore_snapshot() -> None:
            self._ale.restoreState(emulator_state)
            self.np_random.bit_generator.state = rng_state
            self._last_action, self._lives, self._pending_reward = last_action, lives, 0.0

        return restore_snapshot

    def render(self) -> Any:
        """Return the maximum of the last two screens, because games draw some sprites on alternate ones."""
        return self._screens.pooled

    def _fill_screen_buffer(self) -> None:
        """Capture the current screen into both slots, so that no earlier screen is pooled with it."""
        self._screens.capture(0)
        self._screens.capture(1)

    def _press_fire(self) -> None:
        """Take the two actions of `FireResetEnv`."""
        if self._has_fire_action:
            self._repeat_action(FIRE)
            self._repeat_action(AFTER_FIRE)

    def _repeat_action(self, action: int) -> None:
        ale = self._ale
        for remaining_frames in reversed(range(self._frame_skip)):
            self._step_emulator(action)
            if remaining_frames < 2:
                self._screens.capture(remaining_frames)
        if self._frame_skip == 1 or ale.game_over():
            self._fill_screen_buffer()
        self._lives = ale.lives()

    def _step_emulator(self, action: int) -> None:
        if not self._action_repeat_probability or self.np_random.random() >= self._action_repeat_probability:
            self._last_action = action
        env_skip = self._env_frame_skip
        for _ in range(env_skip if isinstance(env_skip, int) else self.np_random.integers(*env_skip)):
            self._pending_reward += self._ale.act(self._action_set[self._last_action], 1.0)
