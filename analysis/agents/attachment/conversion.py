"""Conversion of each kind of policy for imported spaces. It imports torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, override

import gymnasium as gym
import numpy as np

from rlvisitor.analysis.agents.attachment.actions import (
    Bounds,
    compute_recorded_ranges,
    fit_action_spec,
    format_bounds,
    list_action_specs,
)
from rlvisitor.analysis.agents.attachment.inputs import (
    INPUTS_HINT,
    NetworkInput,
    fit_inputs,
    format_parts,
    select_flat_input,
)
from rlvisitor.analysis.agents.attachment.trial import Candidate, choose_by_agreement
from rlvisitor.analysis.agents.checkpoint import Checkpoint, ConvertedAgent, RunConfig
from rlvisitor.analysis.agents.loaders import load_agent
from rlvisitor.analysis.agents.policy_files.candidates import format_open_options
from rlvisitor.analysis.agents.policy_files.conversion import VERIFIED_STEP_COUNT, build_agent
from rlvisitor.analysis.agents.policy_reader import PolicyReader, Spaces
from rlvisitor.analysis.agents.sb3.archive import CheckpointArchive
from rlvisitor.analysis.agents.sb3.vec_normalize import VecNormalizeStatistics
from rlvisitor.analysis.agents.state_dicts.space_checks import OBSERVATION_HINT
from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.analysis.envs.normaliser import Normaliser
from rlvisitor.analysis.envs.simulator import Simulator
from rlvisitor.analysis.envs.space_specs import Space, describe_actions, describe_observations

MASKS_MESSAGE = "the policy was trained with action masks, and imported steps have none."


@dataclass(frozen=True)
class TargetData:
    """The imported agent that a network must fit, with the user's options for fitting it."""

    spec: AgentSpec
    read_sample: Callable[[Sequence[NetworkInput]], tuple[Observation, Array]]
    """Returns the unnormalised inputs and the actions of evenly spaced steps, starting with the first."""
    input_names: Sequence[str] = ()
    action_count: int | None = None
    action_bounds: Bounds | None = None


@dataclass(frozen=True)
class FittedNetwork:
    """A converted network. `spec` lacks its final names and its attachment."""

    spec: AgentSpec
    files: dict[str, bytes]
    inputs: tuple[NetworkInput, ...]
    notices: tuple[str, ...] = ()
    """The lines of `spec.pipeline` that the command also prints."""


Choice = tuple[Candidate, tuple[str, ...]]
"""The settings of a run's policy files, and pipeline lines on the trial that chose them."""


def choose_settings(reader: PolicyReader, checkpoint: Checkpoint, data: TargetData) -> Choice:
    """Complete `checkpoint.network_options` and the action space, by a trial if several are plausible."""
    network_input = select_flat_input(data.spec.observation, data.input_names)
    try:
        candidates = [
            Candidate(options, action)
            for action in list_action_specs(data.spec.action, data.action_count, data.action_bounds)
            for options in reader.list_candidates(
                _build_spaces(network_input, action), checkpoint.network_options
            )
        ]
        if len(candidates) == 1:
            return candidates[0], ()
        networks = [fit_policy_file(reader, checkpoint, data, (candidate, ())) for candidate in candidates]
    except VisitorError as error:
        raise _replace_simulator_hints(error, data) from error
    if networks[0].spec.recurrent:
        # The sampled steps are not consecutive.
        open_options = [item.options for item in candidates if item.action == candidates[0].action]
        if len(open_options) > 1:
            raise VisitorError(f"a recurrent network has no trial. Pass {format_open_options(open_options)}.")
        return candidates[0], ()
    states, recorded_actions = data.read_sample([network_input])
    actions = []
    for network in networks:
        normaliser = Normaliser.from_files(network.files)
        agent = load_agent(network.spec, network.files, trust=False)
        actions.append(agent.act(normaliser(states) if normaliser else states).actions)
    ranges = compute_recorded_ranges(data.spec.action, candidates[0].action)
    candidate, note = choose_by_agreement(candidates, actions, recorded_actions, ranges)
    return candidate, (note,)


def fit_policy_file(
    reader: PolicyReader, checkpoint: Checkpoint, data: TargetData, choice: Choice
) -> FittedNetwork:
    """Convert a state dict, an ONNX file or a torch module with the settings `choice`."""
    (options, action), trial_notes = choice
    network_input = select_flat_input(data.spec.observation, data.input_names)
    spaces = _build_spaces(network_input, action)

    def read_observations(_: ConvertedAgent) -> Observation:
        return {key: rows[:VERIFIED_STEP_COUNT] for key, rows in data.read_sample([network_input])[0].items()}

    try:
        if len(candidates := reader.list_candidates(spaces, options)) > 1:
            raise VisitorError(
                "its layout differs from that of its run's last checkpoint. Attach it by itself, or pass "
                f"{format_open_options(candidates)}."
            )
        checkpoint = replace(checkpoint, network_options=candidates[0])
        (spec, files), notices = build_agent(reader, spaces, checkpoint, data.spec.env, read_observations)
    except VisitorError as error:
        raise _replace_simulator_hints(error, data) from error
    bounds_notes = [f"Actions have {format_bounds(action)}"] if action.kind == "continuous" else []
    spec = spec.model_copy(update={"pipeline": (*spec.pipeline, *bounds_notes, *trial_notes)})
    return FittedNetwork(spec, files, (network_input,), (*trial_notes, *notices))


def fit_sb3_archive(
    archive: CheckpointArchive,
    config: RunConfig,
    statistics: VecNormalizeStatistics | None,
    data: TargetData,
    trust: bool,
    import_paths: Mapping[str, str],
) -> FittedNetwork:
    """Convert an SB3 checkpoint, which declares its own spaces."""
    from rlvisitor.analysis.agents.sb3.conversion import convert_archive
    from rlvisitor.analysis.agents.sb3.policy_spec import read_policy_spec

    policy_spec = read_policy_spec(archive)
    if ".maskable." in policy_spec.policy:
        raise VisitorError(MASKS_MESSAGE)
    env = _SpacesEnv(policy_spec.observation_space.build(), policy_spec.action_space.build())
    inputs = fit_inputs(data.spec.observation, data.input_names, describe_observations(env.observation_space))
    fit_action_spec(data.spec.action, describe_actions(env.action_space, None))
    with Simulator(env, data.spec.env) as simulator:
        first_state = {key: rows[0] for key, rows in data.read_sample(inputs)[0].items()}
        env.first_observation = simulator.preprocessor.to_raw_observation(first_state)
        spec, files = convert_archive(archive, config, statistics, simulator, trust, import_paths)
        spec = spec.model_copy(update={"pipeline": spec.pipeline[len([*simulator.pipeline]) :]})
    if spec.critic and (config.env.wrappers or spec.has_image_observations):
        # The wrappers of training, such as Atari's, may have changed the rewards.
        critic = spec.critic.model_copy(update={"reward_transform": "unknown"})
        spec = spec.model_copy(update={"critic": critic})
    return fit_stored_agent(spec, files, data)


def fit_stored_agent(spec: AgentSpec, files: dict[str, bytes], data: TargetData) -> FittedNetwork:
    """Fit a converted network, whose `spec` declares its spaces."""
    if spec.uses_action_masks:
        raise VisitorError(MASKS_MESSAGE)
    if data.action_count or data.action_bounds:
        raise VisitorError("`action_count` and `action_bounds` do not apply: this policy has its own.")
    inputs = fit_inputs(data.spec.observation, data.input_names, spec.observation)
    parts = tuple(item.part for item in inputs)
    if normaliser := Normaliser.from_files(files):
        normaliser.validate_shapes(parts)
    fields = {"observation": parts, "action": fit_action_spec(data.spec.action, spec.action)}
    return FittedNetwork(spec.model_copy(update=fields), files, inputs)


class _SpacesEnv(gym.Env[Any, Any]):
    """A policy's spaces and one recorded start state, which is all that converting a checkpoint reads."""

    def __init__(self, observation_space: Space, action_space: Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.first_observation: Any = None

    @override
    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.first_observation, {}


def _build_spaces(network_input: NetworkInput, action: ActionSpec) -> Spaces:
    part = network_input.part
    # Importing moves the colour channels first. Environments give them last.
    is_colour = part.kind == "image" and part.shape[0] == 3 and part.stack == 1
    return Spaces(
        (part,), action, {part.key: tuple(np.roll(part.shape, -1).tolist()) if is_colour else part.shape}
    )


def _replace_simulator_hints(error: VisitorError, data: TargetData) -> VisitorError:
    """Replace the advice on `record`'s options in a shape error with that on `attach`'s."""
    input_hint = f"The data's parts: {format_parts(data.spec.observation)}. {INPUTS_HINT}"
    is_discrete = data.spec.action.kind == "discrete"
    action_hint = "If the data lacks some actions, pass --action-count." if is_discrete else ""
    hints = {
        OBSERVATION_HINT: input_hint,
        "Check --env and --wrapper.": input_hint,
        "Check --env and --outputs.": f"Check --outputs. {action_hint}",
        "Check --env.": action_hint,
    }
    message = str(error)
    for simulator_hint, hint in hints.items():
        message = message.replace(simulator_hint, hint)
    return VisitorError(message.strip())
