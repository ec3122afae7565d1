"""Deferred rendering: the replay of a recorded episode from its seed and actions."""

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.errors import VisitorError, wrap_load_errors
from rlvisitor.analysis.core.perturbation import Perturbation
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.envs import registry
from rlvisitor.analysis.envs.renderer import FrameRenderer
from rlvisitor.analysis.envs.simulator import Simulator, TimeStep

# Frame requests arrive slightly out of order, so a gap of up to this many steps is rendered too.
MAX_BACKFILL_STEPS = 16
# LunarLander's exhaust particles decay only when rendered, over this many frames.
BOX2D_WARMUP_FRAMES = 8


class FrameReplayer:
    """A renderer of an episode's frames, which verifies each replayed state against the recording.

    Args:
        states: The recorded states, before frame stacking and normalisation.
    """

    def __init__(
        self,
        config: EnvConfig,
        seed: int,
        actions: Array,
        states: Observation,
        perturbation: Perturbation | None = None,
    ) -> None:
        self._perturbation = perturbation
        self._config = config.model_copy(update={"frame_stack": 1})
        self._seed, self._actions, self._states = seed, actions, states
        self._simulator: Simulator | None = None
        self._last_step = 0

    def render_frames(self, start: int, end: int) -> dict[int, Array]:
        """Return the frames of steps `start` to `end - 1` by step, and of a short gap since the last call.

        Raises:
            VisitorError: If a replayed state differs from the recorded one, or rendering fails.
        """
        simulator, self._simulator = self._simulator, None
        if simulator is None or start <= self._last_step:
            if simulator:
                simulator.env.close()
            with wrap_load_errors("the simulator that renders these frames"):
                simulator = Simulator.from_config(self._config, perturbation=self._perturbation)
            self._last_step = -1
        is_short_gap = self._last_step >= 0 and start - self._last_step <= MAX_BACKFILL_STEPS
        first_step = self._last_step + 1 if is_short_gap else start
        warmup_frames = BOX2D_WARMUP_FRAMES if "box2d" in registry.get_entry_point(self._config.id) else 0
        renderer, frames = FrameRenderer(simulator.env, enabled=True), {}
        for step in range(self._last_step + 1, end):
            time_step = simulator.step(self._actions[step - 1]) if step else simulator.reset(self._seed)
            recorded_state = {key: part[step] for key, part in self._states.items()}
            if not is_recorded_state(time_step, simulator, recorded_state):
                raise VisitorError(
                    f"The frames are rendered from a replay, and {self._config.id} now diverges from the "
                    f"recording at step {step:,}. Delete the episode, and record it again with --draw-now."
                )
            if step >= first_step - warmup_frames:
                if (frame := renderer.render_frame()) is None:
                    raise VisitorError(renderer.no_frames_reason)
                frames[step] = frame
        self._simulator, self._last_step = simulator, end - 1
        return {step: frame for step, frame in frames.items() if step >= first_step}


def is_recorded_state(time_step: TimeStep, simulator: Simulator, recorded_state: Observation) -> bool:
    """Return whether `time_step` matches `recorded_state`: each part's last frame, before normalisation."""
    replayed_state = {
        part.key: part.get_last_frame(time_step.observation[part.key])
        for part in simulator.preprocessor.parts
    } | time_step.state
    return all(
        key in replayed_state
        and replayed_state[key].shape == np.shape(values)
        and _is_close(replayed_state[key], values)
        for key, values in recorded_state.items()
    )


def _is_close(first: Array, second: Array) -> bool:
    return first.tobytes() == second.tobytes() or np.allclose(first, second, 1e-4, 1e-6, equal_nan=True)
