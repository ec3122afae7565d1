"""Conversion of a policy file to an agent of kind "module". It imports torch, so it runs in a worker."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rlvisitor.analysis.agents.checkpoint import Checkpoint, ConvertedAgent
from rlvisitor.analysis.agents.loaders import load_agent
from rlvisitor.analysis.agents.network import compute_fingerprint, load_weights
from rlvisitor.analysis.agents.policy_files.candidates import Choice, choose_candidate, format_open_options
from rlvisitor.analysis.agents.policy_files.formats import open_policy
from rlvisitor.analysis.agents.policy_files.statistics import read_normaliser
from rlvisitor.analysis.agents.policy_files.trial import FIRST_TRIAL_SEED
from rlvisitor.analysis.agents.policy_reader import PolicyReader, Spaces
from rlvisitor.analysis.core.arrays import Observation
from rlvisitor.analysis.core.attachment import ATTACH_HINT
from rlvisitor.analysis.core.errors import VisitorError, wrap_load_errors
from rlvisitor.analysis.core.network_options import CHOICE_FILE
from rlvisitor.analysis.core.run_log import LoggedReturn, TrainingCurve
from rlvisitor.analysis.core.run_paths import format_run_name
from rlvisitor.analysis.core.specs import AgentSpec, CriticUnits, EnvConfig, WrapperConfig
from rlvisitor.analysis.envs import registry
from rlvisitor.analysis.envs.names import ENV_ID_PATTERN
from rlvisitor.analysis.envs.normaliser import NO_CLIP, NORMALISER_FILE, Normaliser
from rlvisitor.analysis.envs.rollout import iter_time_steps, seed_global_rngs
from rlvisitor.analysis.envs.simulator import Simulator
from rlvisitor.analysis.envs.space_specs import describe_actions
from rlvisitor.analysis.envs.wrappers import ATARI_WRAPPER
from rlvisitor.analysis.logs.counters import find_logged_step
from rlvisitor.analysis.logs.logged_returns import read_logged_return

ENV_ID_DIRECTORY_LEVELS = 4
VERIFIED_STEP_COUNT = 64
# The units in which frameworks log. A count of episodes or epochs needs a logged counter.
LOGGED_STEP_UNITS = ("steps", "iterations")


def choose_options(checkpoint: Checkpoint, trust: bool) -> Choice | None:
    """Choose the settings that the file lacks by a trial. Return None if it lacks none.

    Raises:
        VisitorError: If the file does not load.
    """
    with _open_checkpoint(checkpoint, trust) as (reader, simulator, _):
        spaces = _describe_spaces(simulator)
        if len(candidates := reader.list_candidates(spaces, checkpoint.network_options)) == 1:
            return None
        agents = [
            _build_agent(reader, simulator, replace(checkpoint, network_options=candidate))[0]
            for candidate in candidates
        ]
        return choose_candidate(candidates, agents, checkpoint.name, trust)


def convert_policy_file(checkpoint: Checkpoint, trust: bool) -> tuple[ConvertedAgent, tuple[str, ...]]:
    """Convert `checkpoint`, with its run's `choice` if it needs one.

    Returns:
        The agent, and the lines of its pipeline that the user should see at once.
    """
    options = checkpoint.choice.options if checkpoint.choice else checkpoint.network_options
    with _open_checkpoint(checkpoint, trust) as (reader, simulator, notes):
        if len(candidates := reader.list_candidates(_describe_spaces(simulator), options)) > 1:
            raise VisitorError(
                "its layout differs from that of its run's last checkpoint. Record it by itself, or pass "
                f"{format_open_options(candidates)}."
            )
        checkpoint = replace(checkpoint, network_options=candidates[0])
        (spec, files), notices = _build_agent(reader, simulator, checkpoint)
    if checkpoint.choice:
        files[CHOICE_FILE] = checkpoint.choice.model_dump_json().encode()
        notes += checkpoint.choice.notes
    checkpoint, axis_notices = _convert_step_unit(checkpoint)
    notes, notices = [*notes, *axis_notices], (*notices, *axis_notices)
    logged_return, curve = _read_logs(checkpoint, reader)
    fields = {"pipeline": (*spec.pipeline, *notes), "logged": logged_return, "curve": curve}
    return (spec.model_copy(update=fields | {"training_step": checkpoint.training_step}), files), notices


def _convert_step_unit(checkpoint: Checkpoint) -> tuple[Checkpoint, tuple[str, ...]]:
    """Return `checkpoint` with its step on the axis of its logs, or else with a notice."""
    count, unit = checkpoint.training_step, checkpoint.step_unit
    if count is None or unit in LOGGED_STEP_UNITS or not checkpoint.log_files:
        return checkpoint, ()
    if (step := find_logged_step(checkpoint.log_files, unit, count)) is not None:
        return replace(checkpoint, training_step=step, step_unit="steps"), ()
    notice = (
        f"The checkpoints are numbered in {unit}, which the logs do not count. Those numbers are their "
        "steps, and their returns are not compared with the logs"
    )
    return checkpoint, (notice,)


def _read_logs(
    checkpoint: Checkpoint, reader: PolicyReader
) -> tuple[LoggedReturn | None, TrainingCurve | None]:
    """A file without a step is compared with the end of the logs, or with their peak if it is the best."""
    step = checkpoint.training_step
    logged_return, curve = read_logged_return(checkpoint.log_files, step)
    if curve and step is None and (reader.is_saved_at_best_evaluation or "best" in checkpoint.file.stem):
        _, peak_step = max(zip(curve.returns, curve.steps, strict=True))
        return read_logged_return(checkpoint.log_files, peak_step)
    return logged_return if checkpoint.step_unit in LOGGED_STEP_UNITS else None, curve


@contextmanager
def _open_checkpoint(
    checkpoint: Checkpoint, trust: bool
) -> Iterator[tuple[PolicyReader, Simulator, list[str]]]:
    """Yield the file's reader, its simulator, and pipeline lines on what was inferred about that."""
    with wrap_load_errors(checkpoint.file):
        reader = open_policy(checkpoint.file, checkpoint.format, checkpoint.network_options, trust)
        if not (env_id := checkpoint.config.env.id or reader.env_id or _find_env_id(checkpoint.file)):
            raise VisitorError(
                "neither the file nor its directory names its environment. "
                f"Pass the id with --env, such as CartPole-v1. {ATTACH_HINT}"
            )
        env, notes = registry.resolve_env_config(checkpoint.config.replace_env_fields(id=env_id).env, trust)
        if reader.image_shape and registry.is_atari(env.id) and not env.wrappers:
            env = _add_atari_preprocessing(env, reader.image_shape, reader.has_fixed_frame_skip, trust)
            notes.append("AtariWrapper and the frame stack were inferred from the network's input")
        with Simulator.from_config(env, trust=trust) as simulator:
            yield reader, simulator, notes


def _find_env_id(file: Path) -> str:
    """Return the environment id in the name of `file` or of the nearest directory that has one."""
    names = (path.name for path in (file, *file.parents[:ENV_ID_DIRECTORY_LEVELS]))
    return next((match[0] for name in names if (match := ENV_ID_PATTERN.search(name))), "")


def _add_atari_preprocessing(
    env: EnvConfig, image_shape: tuple[int, int, int], has_fixed_frame_skip: bool, trust: bool
) -> EnvConfig:
    frame_count, screen_size, _ = image_shape
    arguments = {"screen_size": screen_size}
    # An id such as ALE/Pong-v5 repeats actions itself, so the wrapper's four repeats would make sixteen.
    if (
        not has_fixed_frame_skip
        and (registry.read_env_defaults(env, trust) | env.arguments)["frameskip"] != 1
    ):
        arguments["frame_skip"] = 1
    wrapper = WrapperConfig(path=ATARI_WRAPPER, arguments=arguments)
    return env.model_copy(update={"wrappers": (wrapper,), "frame_stack": frame_count})


def _describe_spaces(simulator: Simulator) -> Spaces:
    preprocessor, is_stacked = simulator.preprocessor, simulator.config.frame_stack > 1
    raw_shapes = (
        {part.key: part.shape for part in preprocessor.parts} if is_stacked else preprocessor.raw_shapes
    )
    return Spaces(preprocessor.parts, describe_actions(simulator.env.action_space, simulator.env), raw_shapes)


def _build_agent(
    reader: PolicyReader, simulator: Simulator, checkpoint: Checkpoint
) -> tuple[ConvertedAgent, tuple[str, ...]]:
    spaces, reward_settings = _describe_spaces(simulator), simulator.training_reward_settings
    collect_observations = partial(_collect_observations, simulator=simulator)
    return build_agent(
        reader,
        spaces,
        checkpoint,
        simulator.config,
        collect_observations,
        (*simulator.pipeline,),
        **reward_settings,
    )


def build_agent(
    reader: PolicyReader,
    spaces: Spaces,
    checkpoint: Checkpoint,
    env: EnvConfig,
    collect_observations: Callable[[ConvertedAgent], Observation],
    env_pipeline: Sequence[str] = (),
    **reward_settings: Any,
) -> tuple[ConvertedAgent, tuple[str, ...]]:
    """Return the agent and its notices.

    Args:
        collect_observations: Returns a batch of network inputs on which to verify the conversion.
        **reward_settings: Fields of `CriticUnits`.
    """
    network = reader.build_network(spaces, checkpoint.network_options)
    files, notes, notices = dict(network.files), [*network.notes], [*network.notices]
    if checkpoint.statistics or not checkpoint.needs_statistics:
        files.pop(NORMALISER_FILE, None)
    if checkpoint.statistics and (normaliser := read_normaliser(checkpoint.statistics)):
        if not normaliser.is_applied_after_stacking(spaces.observation):
            normaliser.validate_shapes(
                [part.model_copy(update={"shape": part.unstacked_shape}) for part in spaces.observation]
            )
        files[NORMALISER_FILE] = normaliser.to_bytes()
    if normaliser := Normaliser.from_files(files):
        source = (checkpoint.statistics or checkpoint.file).name
        clipping = f", and clipped to ±{normaliser.clip:g}" if normaliser.clip < NO_CLIP else ""
        notes.append(f"Observations normalised with the statistics in {source}{clipping}")
    elif network.missing_normaliser and checkpoint.needs_statistics:
        notices.append(
            f"{network.missing_normaliser}, so the return may be far below that in training. Pass them with "
            "--statistics FILE, or `--statistics none` if observations were not normalised"
        )
    discount = network.discount
    if checkpoint.network_options.discount is not None:
        discount = checkpoint.network_options.discount
    run_name = checkpoint.run.name
    spec = AgentSpec(
        kind="module",
        name=checkpoint.name,
        run=format_run_name(run_name, reader.algorithm),
        source=str(checkpoint.run),
        fingerprint=compute_fingerprint(load_weights(files), files),
        algorithm=reader.algorithm,
        recurrent=network.is_recurrent,
        training_step=checkpoint.training_step,
        env=env,
        atari=registry.is_atari(env.id),
        observation=spaces.observation,
        action=spaces.action,
        critic=None if discount is None else CriticUnits(discount=discount, **reward_settings),
        pipeline=(*env_pipeline, *notes, *notices),
    )
    if network.verify:
        note = network.verify(collect_observations((spec, files)))
        spec = spec.model_copy(update={"pipeline": (*spec.pipeline, note)})
    return (spec, files), tuple(notices)


def _collect_observations(converted_agent: ConvertedAgent, simulator: Simulator) -> Observation:
    """Return the first observations of an episode that the agent plays."""
    agent, seed = load_agent(*converted_agent, trust=False), FIRST_TRIAL_SEED
    with seed_global_rngs(seed):
        time_steps = iter_time_steps(
            agent, simulator, None, seed=seed, greedy=True, max_steps=VERIFIED_STEP_COUNT, frames="none"
        )
        rows = [time_step.observation for time_step in time_steps]
    return {key: np.stack([row[key] for row in rows]) for key in rows[0]}
