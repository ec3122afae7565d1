"""The selection of the layout that a state dict has."""

import re
from collections.abc import Callable
from pathlib import Path

from rlvisitor.analysis.agents.run_directory import get_run_directory
from rlvisitor.analysis.agents.run_settings import RunSettings
from rlvisitor.analysis.agents.state_dicts.architecture import Architecture, DiscreteOutput
from rlvisitor.analysis.agents.state_dicts.layouts import cleanrl, plain, rl_games, rsl_rl, skrl, tianshou
from rlvisitor.analysis.agents.state_dicts.weights import CUSTOM_CLASS_HINT, Weights, format_keys
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.model_formats import UNSUPPORTED_MODEL_HINT

# The first one that returns an architecture is used, and otherwise `plain`.
LAYOUTS: tuple[Callable[[Weights, RunSettings], Architecture | None], ...] = (
    rl_games.read_architecture,
    rsl_rl.read_architecture,
    skrl.read_architecture,
    tianshou.read_architecture,
    cleanrl.read_architecture,
)
# Keys that identify a network which no layout reads, and its description.
UNSUPPORTED_KEYS = {
    r"action_parameterization\.": "a Sample Factory checkpoint",
    r"weight_hh(_l0)?$": "a recurrent network",
}
# An array beside the state dict may be ignored, unless its name suggests that the policy depends on it.
PREPROCESSING_NAME = re.compile(r"(?i)norm|rms|scal|(obs|state|action).*(mean|std|var|low|high|bias)")
ALGORITHM_NAME = re.compile(r"(?i)(?<![a-z])(d?dqn|c51|ddpg|td3|sac|ppo|a2c|trpo|reinforce)(?![a-z])")
OUTPUTS_BY_ALGORITHM: dict[str, DiscreteOutput] = {
    "DQN": "q_values", "DDQN": "q_values",
    "PPO": "logits", "A2C": "logits", "TRPO": "logits", "REINFORCE": "logits",
}  # fmt: skip


def identify_architecture(weights: Weights, settings: RunSettings, file: Path) -> Architecture:
    """Return the architecture that `weights` describe.

    Raises:
        VisitorError: If no layout reads the network, or one leaves a key unused.
    """
    for pattern, description in UNSUPPORTED_KEYS.items():
        if key := next((key for key in weights.arrays if re.search(pattern, key)), None):
            raise VisitorError(
                f"the file is {description} (it has {key!r}), which is not supported. "
                f"{UNSUPPORTED_MODEL_HINT}"
            )
    architectures = (read_architecture(weights, settings) for read_architecture in LAYOUTS)
    architecture = next(filter(None, architectures), None) or plain.read_architecture(weights, settings)
    if not architecture.policy:
        content = format_keys([*weights.arrays, *weights.scalars]) or "no tensor"
        raise VisitorError(f"the file holds no layer of a policy network, but {content}.")
    _check_unused_keys(weights, architecture)
    if not architecture.algorithm:
        _infer_algorithm(architecture, file)
    return architecture


def _infer_algorithm(architecture: Architecture, file: Path) -> None:
    """Take the algorithm from the path of `file`, and from it the kind of output that the keys leave open."""
    if not (match := ALGORITHM_NAME.search(f"{file.stem} {get_run_directory(file).name}")):
        return
    architecture.algorithm = match[0].upper()
    # Without an actor's names, a value head beside logits may also be a duelling stream.
    is_assumed = architecture.value_head and architecture.critic and not plain.has_actor_names(architecture)
    output = OUTPUTS_BY_ALGORITHM.get(architecture.algorithm)
    if output and (architecture.discrete_output == "scores" or is_assumed):
        architecture.set_discrete_output(output)
        architecture.sources["outputs"] = f"{match[0]!r} in the file's path"


def _check_unused_keys(weights: Weights, architecture: Architecture) -> None:
    unknown_keys = [
        key for key in weights.unused_keys if key in weights.state_dict_keys or PREPROCESSING_NAME.search(key)
    ]
    if unknown_keys:
        raise VisitorError(
            f"the layout of {architecture.framework or 'a plain network'} has no key "
            f"{format_keys(unknown_keys)}, so the policy cannot be rebuilt. {CUSTOM_CLASS_HINT}"
        )
    if weights.unused_keys:
        architecture.notes.append(f"Not part of the network: {format_keys(weights.unused_keys)}")
