"""The agent for a Stable-Baselines3 policy, and its serialisation."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Annotated
from weakref import proxy

from pydantic import Field

from rlvisitor.analysis.agents.network import WEIGHTS_FILE, load_weights, serialise_weights
from rlvisitor.analysis.agents.sb3.custom_objects import CustomCode
from rlvisitor.analysis.agents.sb3.fast_inference import ImageFastPath, VectorFastPath
from rlvisitor.analysis.agents.sb3.policy_runner import PolicyRunner
from rlvisitor.analysis.agents.sb3.policy_spec import PolicySpec, build_policy
from rlvisitor.analysis.core.agent_protocol import FastInferencePath
from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.analysis.envs.space_specs import is_image, iter_leaf_spaces

SETTINGS_FILE = "policy.json"


class PolicySettings(FrozenModel):
    """The contents of `SETTINGS_FILE`. The agent's fingerprint covers this JSON."""

    policy_spec: Annotated[PolicySpec, Field(alias="blueprint")]
    epsilon: float = 0.0
    reward_scale: float = 1.0
    """The factor from the critic's output to the environment's reward units."""


class Sb3Agent(PolicyRunner):
    """An SB3 policy rebuilt from its settings and weights.

    `trust` and `custom_code` are passed to `build_policy`.
    """

    def __init__(
        self,
        settings: PolicySettings,
        weights: Mapping[str, Array],
        spec: ActionSpec,
        trust: bool,
        custom_code: CustomCode | None = None,
    ) -> None:
        policy = build_policy(settings.policy_spec, weights, trust, custom_code or CustomCode())
        super().__init__(policy, spec, settings.epsilon, settings.reward_scale)
        self._has_custom_classes = bool(settings.policy_spec.custom)

    @cached_property
    def fast_path(self) -> FastInferencePath | None:
        """Traced action-only inference, or None if the policy does not support it."""
        if self._has_custom_classes or hasattr(self.policy, "lstm_actor"):
            return None
        # A weak proxy avoids a reference cycle, which would keep unused agents' weights in a worker's memory.
        with suppress(VisitorError):
            if self._supports_incremental_cnn:
                return ImageFastPath(proxy(self))
            if not any(is_image(leaf) for _, leaf in iter_leaf_spaces(self.policy.observation_space)):
                return VectorFastPath(proxy(self))
        return None


def serialise_policy(settings: PolicySettings, weights: Mapping[str, Array]) -> dict[str, bytes]:
    """Return the contents of the agent's files by name."""
    return {
        SETTINGS_FILE: settings.model_dump_json(indent=1).encode(),
        WEIGHTS_FILE: serialise_weights(weights),
    }


def load_agent(spec: AgentSpec, files: Mapping[str, bytes], trust: bool) -> Sb3Agent:
    settings = PolicySettings.model_validate_json(files[SETTINGS_FILE])
    return Sb3Agent(settings, load_weights(files), spec.action, trust, CustomCode.from_files(files))
