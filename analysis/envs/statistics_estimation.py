"""An estimate of an agent's missing `VecNormalize` statistics, from the states that it visits."""

from collections.abc import Callable

import numpy as np

from rlvisitor.analysis.core.agent_protocol import Agent
from rlvisitor.analysis.core.arrays import Observation
from rlvisitor.analysis.core.specs import AgentSpec, EnvConfig
from rlvisitor.analysis.envs.normaliser import Normaliser
from rlvisitor.analysis.envs.rollout import iter_time_steps, seed_global_rngs
from rlvisitor.analysis.envs.simulator import Simulator

ROUND_COUNT = 6
ROUND_STEPS = 600
# Far from the seeds on which the estimate is evaluated.
FIRST_SEED = 1_000_000
# The defaults of `VecNormalize`.
CLIP, VARIANCE_EPSILON = 10.0, 1e-8


def estimate_normaliser(
    agent: Agent, spec: AgentSpec, config: EnvConfig, trust: bool, on_step: Callable[[], None]
) -> Normaliser | None:
    """Alternate between sampling episodes and updating the statistics of the vector parts, as training does.

    Returns:
        None if there is no vector part, or a state is not finite.
    """
    if not (parts := [part for part in spec.observation if part.kind == "vector"]):
        return None
    normaliser, seed = None, FIRST_SEED
    states: list[Observation] = []
    for round_index in range(1, ROUND_COUNT + 1):
        on_step()
        with Simulator.from_config(config, normaliser, trust, spec.has_image_observations) as simulator:
            while len(states) < round_index * ROUND_STEPS:
                time_steps = iter_time_steps(
                    agent,
                    simulator,
                    None,
                    seed=seed,
                    greedy=False,
                    max_steps=ROUND_STEPS,
                    frames="none",
                    masked=spec.uses_action_masks,
                )
                with seed_global_rngs(seed):
                    for step in time_steps:
                        on_step()
                        states.append(
                            step.state
                            or {part.key: part.get_last_frame(step.observation[part.key]) for part in parts}
                        )
                seed += 1
        arrays = {part.key: np.array([state[part.key] for state in states], np.float64) for part in parts}
        if not all(np.isfinite(values).all() for values in arrays.values()):
            return None
        normaliser = Normaliser(
            {key: values.mean(axis=0) for key, values in arrays.items()},
            {key: np.sqrt(values.var(axis=0) + VARIANCE_EPSILON) for key, values in arrays.items()},
            CLIP,
        )
    return normaliser
