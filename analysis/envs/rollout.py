"""The rollout loop, which runs one agent in one environment."""

import random
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from rlvisitor.analysis.core.agent_protocol import Agent, FastInferencePath
from rlvisitor.analysis.core.arrays import Array, Observation, add_batch_axis
from rlvisitor.analysis.core.episode import (
    ACTION_MASK,
    ACTIVATIONS,
    DEFAULT_STEP_CAP,
    EpisodeEnd,
    EpisodeSink,
    normalise_step_cap,
)
from rlvisitor.analysis.envs.constant_images import ConstantImageMonitor
from rlvisitor.analysis.envs.renderer import FrameRenderer
from rlvisitor.analysis.envs.simulator import Simulator, TimeStep

FLOAT16_MAX = 65504
# With a `FastInferencePath`, the signals of this many steps are computed in one batch.
SIGNAL_BATCH_STEPS = 1024
# In fewer steps, the images of a working environment may be constant too.
MIN_CONSTANT_STEPS = 3

FrameMode = Literal["none", "now", "later"]
"""When frames are rendered: never, during the rollout, or on demand from a replay."""


def run_episode(
    agent: Agent,
    simulator: Simulator,
    sink: EpisodeSink,
    *,
    seed: int,
    on_step: Callable[[], None] | None = None,
    **rollout_options: Any,
) -> EpisodeEnd:
    """Run one episode into `sink`. The global RNGs are seeded, so only `agent` and `seed` determine it.

    Args:
        on_step: Called after the reset and after each step.
        **rollout_options: The keyword arguments of `iter_time_steps`.
    """
    time_steps = iter_time_steps(agent, simulator, sink, seed=seed, **rollout_options)
    with seed_global_rngs(seed):
        try:
            while True:
                next(time_steps)
                if on_step:
                    on_step()
        except StopIteration as stop:
            episode_end: EpisodeEnd = stop.value
    return episode_end


def iter_time_steps(
    agent: Agent,
    simulator: Simulator,
    sink: EpisodeSink | None,
    *,
    seed: int,
    greedy: bool,
    max_steps: int | None = None,
    frames: FrameMode = "now",
    masked: bool = False,
    start: Callable[[], tuple[TimeStep, object]] | None = None,
    action_rng: np.random.Generator | None = None,
) -> Generator[TimeStep, None, EpisodeEnd]:
    """Run one episode lazily: yield the time step of the reset and of each action, and return how it ended.

    Args:
        sink: Receives the observations, frames, actions, rewards and signals, unless it is None.
        seed: Seeds the reset and the action sampling, but not the global RNGs.
        greedy: Whether actions are deterministic instead of sampled.
        max_steps: The step cap. Defaults to the environment's time limit, or else `DEFAULT_STEP_CAP`.
        masked: Whether to pass the environment's action mask to the agent.
        start: Called instead of the reset. Returns the first time step and the agent's hidden state.
        action_rng: Samples the actions, instead of `create_action_rng(seed)`.
    """
    step_cap = max_steps or simulator.step_limit or DEFAULT_STEP_CAP
    rngs = None if greedy else [action_rng or create_action_rng(seed)]
    fast_path: FastInferencePath | None = None if masked else getattr(agent, "fast_path", None)
    renderer = FrameRenderer(simulator.env, enabled=frames == "now")
    pending_intermediates: list[Observation] = []
    time_step, hidden_state = start() if start else (simulator.reset(seed), None)
    monitor = ConstantImageMonitor(simulator.preprocessor.parts)
    if sink is not None:
        sink.observe(time_step.observation, frame := renderer.render_frame(), time_step.state)
        monitor.update(time_step.observation, frame)
    yield time_step
    for t in range(1, step_cap + 1):
        batch = add_batch_axis(time_step.observation)
        signals: dict[str, Array] = {}
        if fast_path:
            (action,), intermediates = fast_path.select_action(batch, rngs, t == 1)
        else:
            masks = simulator.get_action_mask()[None] if masked else None
            output = agent.act(batch, hidden_state, rngs, masks)
            hidden_state, action = output.hidden_state, output.actions[0]
            batch_signals = output.signals if masks is None else output.signals | {ACTION_MASK: masks}
            signals = {name: rows[0] for name, rows in _downcast_activations(batch_signals).items()}
        time_step = simulator.step(action)
        hidden_state = None if time_step.restarted else hidden_state
        done = time_step.terminated or time_step.truncated
        if sink is not None:
            sink.step(action, time_step.reward, {**signals, **time_step.metrics})
            sink.observe(time_step.observation, frame := renderer.render_frame(), time_step.state)
            monitor.update(time_step.observation, frame)
            if fast_path:
                pending_intermediates.append(intermediates)
            if fast_path and (done or t == step_cap or len(pending_intermediates) == SIGNAL_BATCH_STEPS):
                concatenated = {
                    key: np.concatenate([row[key] for row in pending_intermediates]) for key in intermediates
                }
                sink.backfill_signals(_downcast_activations(fast_path.compute_signals(concatenated)))
                pending_intermediates.clear()
        yield time_step
        if done:
            break
    has_deferred_frames, is_long_enough = frames == "later", t >= MIN_CONSTANT_STEPS
    return EpisodeEnd(
        terminated=time_step.terminated,
        truncated=time_step.truncated or not done,
        capped=not done,
        no_frames_reason="" if has_deferred_frames else renderer.no_frames_reason,
        has_deferred_frames=has_deferred_frames,
        constant_frames=is_long_enough and not renderer.no_frames_reason and monitor.has_constant_frames,
        constant_images=is_long_enough and monitor.has_constant_images,
        step_cap=normalise_step_cap(max_steps, simulator.step_limit),
        step_limit=simulator.step_limit,
    )


def create_action_rng(seed: int) -> np.random.Generator:
    """Create the RNG of an episode's actions. It differs from the environment's `default_rng(seed)`."""
    return np.random.default_rng([seed, 1])


def _downcast_activations(signals: dict[str, Array]) -> dict[str, Array]:
    """Cast activations to float16. They dominate an episode's size, and 3 digits suffice for embedding."""
    if ACTIVATIONS not in signals:
        return signals
    clipped = np.minimum(np.maximum(signals[ACTIVATIONS], -FLOAT16_MAX), FLOAT16_MAX)
    return signals | {ACTIVATIONS: clipped.astype(np.float16)}


@contextmanager
def seed_global_rngs(seed: int) -> Iterator[None]:
    """Seed the global RNGs of Python, NumPy and torch in the block, and restore their states afterwards.

    Some environments and policies sample from them.
    """
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    torch = sys.modules.get("torch")
    torch_state = torch and torch.default_generator.get_state()
    if torch:
        torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    try:
        yield
    finally:
        if torch:
            torch.default_generator.set_state(torch_state)
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
