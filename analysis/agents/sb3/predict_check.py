"""Verification of a converted agent against the live model's `predict`."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from rlvisitor.analysis.agents.network import load_weights
from rlvisitor.analysis.agents.sb3.agent import SETTINGS_FILE, PolicySettings, Sb3Agent
from rlvisitor.analysis.agents.sb3.conversion import CHECK_OBSERVATION_COUNT
from rlvisitor.analysis.agents.sb3.custom_objects import CustomCode
from rlvisitor.analysis.core.arrays import DEFAULT_OBSERVATION_KEY, Observation
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.envs.space_specs import Space, iter_leaf_spaces

# An accelerator rounds differently from the CPU, which can change a near tie between discrete actions.
ACCELERATOR_TOLERANCE = 1e-2
ACCELERATOR_MIN_AGREEMENT = 0.75


def check_matches_predict(model: Any, agent: Sb3Agent, files: Mapping[str, bytes], spec: ActionSpec) -> None:
    """Raise a `VisitorError` if `agent` and `model.predict` differ on random observations.

    `model.save` omits an overridden `predict` of the algorithm, and layers that were replaced afterwards.
    """
    settings = PolicySettings.model_validate_json(files[SETTINGS_FILE])
    if settings.policy_spec.untransposed:
        # This agent takes images channels first, and `predict` takes them in the environment's layout.
        saved_settings = PolicySettings(
            policy_spec=settings.policy_spec.model_copy(update={"untransposed": {}})
        )
        agent = Sb3Agent(saved_settings, load_weights(files), spec, True, CustomCode.from_files(files))
    observations = _sample_observations(model.observation_space)
    actual = agent.act(observations).actions
    training_modes = [(layer, layer.training) for layer in model.policy.modules()]
    try:
        inputs = observations.get(DEFAULT_OBSERVATION_KEY, observations)
        expected = model.predict(inputs, deterministic=True)[0]
    finally:
        for layer, is_training in training_modes:
            layer.training = is_training
    is_on_cpu = model.device.type == "cpu"
    tolerance = 1e-4 if is_on_cpu else ACCELERATOR_TOLERANCE
    matches = np.isclose(actual.ravel(), np.ravel(expected), tolerance, tolerance, equal_nan=True)
    if matches.mean() < (1 if is_on_cpu else ACCELERATOR_MIN_AGREEMENT):
        raise VisitorError(
            f"{type(model).__name__}.predict gives different actions from the policy that `model.save` "
            "stores. Record a function that calls `model.predict` instead."
        )


def _sample_observations(space: Space) -> Observation:
    space = deepcopy(space)
    space.seed(0)
    batches = {
        ".".join(map(str, key_path)): np.array([leaf.sample() for _ in range(CHECK_OBSERVATION_COUNT)])
        for key_path, leaf in iter_leaf_spaces(space)
    }
    # Bounds as wide as 3.4e38 would saturate the network.
    return {key: rows.clip(-3, 3) if rows.dtype.kind == "f" else rows for key, rows in batches.items()}
