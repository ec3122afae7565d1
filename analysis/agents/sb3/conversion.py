"""Conversion of an SB3 checkpoint to an `AgentSpec` and pickle-free files."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from rlvisitor.analysis.agents.checkpoint import Checkpoint, ConvertedAgent, RunConfig
from rlvisitor.analysis.agents.network import compute_fingerprint
from rlvisitor.analysis.agents.sb3.agent import PolicySettings, Sb3Agent, serialise_policy
from rlvisitor.analysis.agents.sb3.archive import CheckpointArchive
from rlvisitor.analysis.agents.sb3.channel_order import find_untransposed_images, transpose_normaliser
from rlvisitor.analysis.agents.sb3.critic_units import is_reward_scale_known, read_entropy_coefficient
from rlvisitor.analysis.agents.sb3.custom_objects import PYTHON_VERSION_FILE, CustomCode, has_bytecode
from rlvisitor.analysis.agents.sb3.policy_spec import (
    POLICY_MODULES,
    PolicySpec,
    drop_target_weights,
    read_policy_spec,
)
from rlvisitor.analysis.agents.sb3.run_logs import read_episode_buffer
from rlvisitor.analysis.agents.sb3.vec_normalize import (
    MISSING_STATISTICS_ERROR,
    VecNormalizeStatistics,
    read_statistics,
)
from rlvisitor.analysis.core.arrays import DEFAULT_OBSERVATION_KEY, Array, add_batch_axis
from rlvisitor.analysis.core.attachment import ATTACH_HINT
from rlvisitor.analysis.core.episode import VALUE
from rlvisitor.analysis.core.errors import VisitorError, wrap_load_errors
from rlvisitor.analysis.core.formatting import format_compact
from rlvisitor.analysis.core.run_log import LoggedReturn
from rlvisitor.analysis.core.run_paths import format_run_name
from rlvisitor.analysis.core.spaces import ActionSpec, ObservationPart
from rlvisitor.analysis.core.specs import AgentSpec, CriticUnits, EnvConfig, WrapperConfig
from rlvisitor.analysis.envs import registry
from rlvisitor.analysis.envs.normaliser import NORMALISER_FILE, Normaliser
from rlvisitor.analysis.envs.preprocessing import ObservationPreprocessor
from rlvisitor.analysis.envs.simulator import Simulator
from rlvisitor.analysis.envs.space_specs import describe_actions, describe_observations, iter_leaf_spaces
from rlvisitor.analysis.envs.wrappers import ATARI_WRAPPER, compute_action_repeat
from rlvisitor.analysis.envs.zoo import GOAL_KEYS
from rlvisitor.analysis.logs.logged_returns import ALL_EPISODE_KINDS, EpisodeKind, read_logged_return

CHECK_OBSERVATION_COUNT = 16


def convert_checkpoint(checkpoint: Checkpoint, trust: bool) -> ConvertedAgent:
    """Convert `checkpoint`, after checking that its spaces match its environment's.

    Raises:
        VisitorError: If the environment is unknown or does not match, if required VecNormalize statistics are
            missing, or if loading needs user code and `trust` is False.
    """
    statistics = read_statistics(checkpoint.statistics) if checkpoint.statistics else None
    with wrap_load_errors(checkpoint.file):
        config, archive = checkpoint.config, CheckpointArchive(checkpoint.file)
        if not config.env.id:
            raise VisitorError(
                "neither the checkpoint nor its directory names its environment. "
                f"Pass the id with --env, such as CartPole-v1. {ATTACH_HINT}"
            )
        if checkpoint.statistics_error:
            raise VisitorError(checkpoint.statistics_error)
        if checkpoint.needs_statistics and statistics is None:
            raise VisitorError(MISSING_STATISTICS_ERROR)
        env, notes = registry.resolve_env_config(config.env, trust)
        env, inference_notes = infer_preprocessing(env, archive)
        with Simulator.from_config(env, trust=trust) as simulator:
            spec, files = convert_archive(
                archive, config, statistics, simulator, trust, checkpoint.custom_objects
            )
    if checkpoint.statistics:
        notes.append(f"Statistics from {checkpoint.statistics.name}, frozen")
    if checkpoint.statistics_note:
        notes.append(checkpoint.statistics_note)
    sources = _select_log_sources(config)
    if "evaluations" not in sources:
        notes.append("Not compared with evaluations.npz, which was played with eval_env_kwargs")
    logged_return, curve = read_logged_return(
        checkpoint.log_files,
        checkpoint.training_step,
        compute_action_repeat(env),
        sources,
        read_episode_buffer(archive),
    )
    fields = {
        "logged": logged_return and _add_logged_arguments(logged_return, config, spec.env),
        "curve": curve,
        # RL Zoo samples on MiniGrid too: under partial observability a deterministic policy tends to loop.
        "is_stochastic": registry.is_minigrid(env.id),
        "name": checkpoint.name,
        "training_step": checkpoint.training_step,
        "run": format_run_name(checkpoint.run.name, spec.algorithm),
        "source": str(checkpoint.run),
        "pipeline": (*spec.pipeline, *notes, *inference_notes),
    }
    return spec.model_copy(update=fields), files


def _select_log_sources(config: RunConfig) -> tuple[EpisodeKind, ...]:
    """Return the logs whose episodes used the same environment arguments as the recording."""
    if config.evaluation_arguments is None:
        return ALL_EPISODE_KINDS
    return ("evaluations",) if config.env.arguments == config.evaluation_arguments else ("training",)


def _add_logged_arguments(logged_return: LoggedReturn, config: RunConfig, env: EnvConfig) -> LoggedReturn:
    """Return `logged_return` with the environment arguments of its episodes, if `config` states them."""
    arguments = config.training_arguments
    if not logged_return.is_from_training:
        arguments = config.evaluation_arguments or arguments
    if arguments is None:
        return logged_return
    # Replacing a retired id can add arguments, which reproduce the environment of the logs.
    added = {name: value for name, value in env.arguments.items() if name not in config.env.arguments}
    return logged_return.model_copy(update={"env_args": added | arguments})


def convert_live_model(
    archive: CheckpointArchive, statistics: VecNormalizeStatistics | None, simulator: Simulator
) -> ConvertedAgent:
    """Convert a model from the caller's process, whose code is therefore trusted."""
    spec, files = convert_archive(archive, RunConfig(), statistics, simulator, trust=True, import_paths={})
    step = spec.training_step or 0
    # With reward shaping, logged returns are not in the units of the recorded returns.
    logged_return = None if simulator.has_reward_shaping else read_episode_buffer(archive)
    return spec.model_copy(update={"name": f"{format_compact(step)} steps", "logged": logged_return}), files


def convert_archive(
    archive: CheckpointArchive,
    config: RunConfig,
    statistics: VecNormalizeStatistics | None,
    simulator: Simulator,
    trust: bool,
    import_paths: Mapping[str, str],
) -> ConvertedAgent:
    """Convert `archive`. The caller must replace the placeholder `name` and `run` of the spec."""
    policy_spec, weights = read_policy_spec(archive), drop_target_weights(archive.read_weights())
    preprocessor, frame_stack = simulator.preprocessor, simulator.config.frame_stack
    frame_shapes = find_untransposed_images(policy_spec.observation_space.build(), preprocessor, frame_stack)
    policy_spec = policy_spec.model_copy(update={"untransposed": frame_shapes})
    _check_spaces(policy_spec, simulator)
    normaliser = statistics.normaliser if statistics else None
    # RL Zoo switches `norm_reward` off in the copy that it saves, so its config takes precedence.
    has_scaled_rewards = statistics and (config.normalises_rewards or statistics.scales_rewards)
    settings = PolicySettings(
        policy_spec=policy_spec,
        epsilon=archive.get("exploration_rate") or 0.0,
        reward_scale=statistics.return_std if statistics and has_scaled_rewards else 1.0,
    )
    # Use the policy's action bounds and not the environment's, since it was trained within those.
    action_spec = describe_actions(policy_spec.action_space.build(), simulator.env)
    custom_code = CustomCode(archive.read_python_version(), import_paths)
    agent = Sb3Agent(settings, weights, action_spec, trust, custom_code)
    policy = agent.policy
    if policy_spec.custom:
        _check_custom_policy(policy_spec, weights, action_spec, custom_code)
    files = serialise_policy(settings, weights)
    pipeline = list(simulator.pipeline)
    if uses_action_masks := hasattr(getattr(policy, "action_dist", None), "apply_masking"):
        simulator.reset(0)
        simulator.get_action_mask()
        pipeline.append("Actions masked")
    if normaliser and any(wrapper.path == "JoinGoal" for wrapper in simulator.config.wrappers):
        normaliser = normaliser.concatenate_parts(GOAL_KEYS)
    if normaliser:
        normaliser = transpose_normaliser(normaliser, preprocessor, frame_stack)
        if not normaliser.is_applied_after_stacking(preprocessor.parts):
            normaliser.validate_shapes(describe_observations(simulator.env.observation_space))
        files[NORMALISER_FILE] = normaliser.to_bytes()
        pipeline.append(f"Observations normalised and clipped to ±{normaliser.clip:g}")
    if has_scaled_rewards:
        pipeline.append(f"Values multiplied by {settings.reward_scale:.4g}, back into reward units")
    critic = None
    if (discount := archive.get("gamma")) is not None:
        critic = CriticUnits(discount=discount, **simulator.training_reward_settings)
        compute_value = partial(_compute_start_value, agent, simulator, normaliser)
        if not is_reward_scale_known(archive.read_training_state(), config, statistics, compute_value):
            critic = critic.model_copy(update={"reward_transform": "unknown"})
            pipeline.append("Values are not compared with returns: training may have scaled the rewards")
        elif agent.has_entropy_bonus:
            critic = _add_entropy_bonus(critic, read_entropy_coefficient(archive), settings.reward_scale)
    algorithm = _infer_algorithm(archive, policy_spec, config)
    spec = AgentSpec(
        kind="sb3",
        name=algorithm,
        run=algorithm,
        fingerprint=compute_fingerprint(weights, files),
        algorithm=algorithm,
        uses_action_masks=uses_action_masks,
        recurrent=hasattr(policy, "lstm_actor"),
        training_step=archive.get("num_timesteps"),
        env=simulator.config,
        atari=registry.is_atari(simulator.config.id),
        observation=preprocessor.parts,
        action=action_spec,
        critic=critic,
        pipeline=tuple(pipeline),
    )
    if custom_code.python_version and has_bytecode(policy_spec.pickles):
        files[PYTHON_VERSION_FILE] = custom_code.python_version.encode()
    return spec, files


def _compute_start_value(agent: Sb3Agent, simulator: Simulator, normaliser: Normaliser | None) -> float:
    preprocessor = ObservationPreprocessor(simulator.env, simulator.config.frame_stack, normaliser)
    observation, _ = preprocessor(simulator.env.reset(seed=0)[0])
    return float(agent.act(add_batch_axis(observation)).signals[VALUE][0])


def _add_entropy_bonus(critic: CriticUnits, coefficient: float | None, reward_scale: float) -> CriticUnits:
    if coefficient is None:
        return critic.model_copy(update={"reward_transform": "unknown"})
    return critic.model_copy(update={"entropy_coefficient": coefficient * reward_scale})


def infer_preprocessing(env: EnvConfig, archive: CheckpointArchive) -> tuple[EnvConfig, list[str]]:
    """Infer wrappers and frame stacking, which a zip does not store, from the policy's observation space.

    Returns:
        The updated config, and notes for the agent's `pipeline` on what was inferred.
    """
    space = read_policy_spec(archive).observation_space
    if "goal_selection_strategy" in archive.data and space.kind == "Box":
        return env.model_copy(update={"wrappers": (*env.wrappers, WrapperConfig(path="JoinGoal"))}), []
    [policy_part, *_] = describe_observations(space.build())
    if env.wrappers or space.kind != "Box" or policy_part.kind != "image":
        return env, []
    shape = policy_part.shape
    if registry.is_atari(env.id) and shape[1] == shape[2]:
        wrapper = WrapperConfig(path=ATARI_WRAPPER, arguments={"screen_size": shape[1]})
        note = "AtariWrapper and the frame stack were inferred from the network's input"
        return env.model_copy(update={"wrappers": (wrapper,), "frame_stack": shape[0]}), [note]
    with Simulator.from_config(env, trust=True) as simulator:
        env_shape = simulator.preprocessor.parts[0].shape
    if (
        env.frame_stack == 1
        and env_shape[1:] == shape[1:]
        and shape[0] > env_shape[0]
        and shape[0] % env_shape[0] == 0
    ):
        note = "The frame stack was inferred from the network's input"
        return env.model_copy(update={"frame_stack": shape[0] // env_shape[0]}), [note]
    return env, []


def _check_spaces(policy_spec: PolicySpec, simulator: Simulator) -> None:
    """Raise a `VisitorError` unless the policy's spaces match the environment's.

    Spaces are compared by kind and shape only, because bounds changed between Gym and Gymnasium.
    """
    env_id = simulator.config.id
    expected, actual = (
        _format_observations(tuple(part for part in parts if part.key not in policy_spec.untransposed))
        for parts in (
            describe_observations(policy_spec.observation_space.build()),
            simulator.preprocessor.parts,
        )
    )
    if expected != actual:
        raise VisitorError(
            f"the checkpoint does not fit {env_id}: the agent observes {expected}, and the environment gives "
            f"{actual}. If it was trained with wrappers or stacked frames, pass --wrapper or --frame-stack."
        )
    expected, actual = (
        _format_actions(space) for space in (policy_spec.action_space.build(), simulator.env.action_space)
    )
    if expected != actual:
        raise VisitorError(
            f"the checkpoint does not fit {env_id}: the agent has {expected}, and the environment takes "
            f"{actual}."
        )


def _check_custom_policy(
    policy_spec: PolicySpec, weights: dict[str, Array], action_spec: ActionSpec, custom_code: CustomCode
) -> None:
    """Raise a `VisitorError` if a custom policy's `predict` differs from the agent on random observations.

    `Sb3Agent` calls the policy's layers directly, so it would bypass a method that a subclass overrides.
    """
    settings = PolicySettings(policy_spec=policy_spec.model_copy(update={"untransposed": {}}))
    agent = Sb3Agent(settings, weights, action_spec, trust=True, custom_code=custom_code)
    space = policy_spec.observation_space.build()
    examples = {}
    for key_path, leaf in iter_leaf_spaces(space):
        leaf.seed(0)
        rows = np.array([leaf.sample() for _ in range(CHECK_OBSERVATION_COUNT)])
        # Old checkpoints have bounds of 3.4e38, which would saturate the network.
        examples[".".join(map(str, key_path))] = rows.clip(-3, 3) if rows.dtype.kind == "f" else rows
    expected = agent.policy.predict(examples.get(DEFAULT_OBSERVATION_KEY, examples), deterministic=True)[0]
    with suppress(AttributeError, TypeError, RuntimeError):
        if np.allclose(agent.act(examples).actions.ravel(), expected.ravel(), 1e-4, 1e-5, equal_nan=True):
            return
    raise VisitorError(
        f"{type(agent.policy).__name__} does not select actions as Stable-Baselines3's policies do. "
        "From Python, record a function that calls `model.predict`."
    )


def _format_observations(parts: tuple[ObservationPart, ...]) -> str:
    def format_part(part: ObservationPart) -> str:
        size = "×".join(map(str, part.categories or part.shape))
        descriptions = {
            "image": f"a {size} image",
            "vector": f"{size} numbers",
            "discrete": f"one of {size} states",
        }
        return f"{part.key}: {descriptions[part.kind]}" if part.key else descriptions[part.kind]

    return ", ".join(sorted(map(format_part, parts)))


def _format_actions(space: spaces.Space[Any]) -> str:
    action_spec: ActionSpec = describe_actions(space, None)
    size = "×".join(map(str, action_spec.categories)) or len(action_spec.names)
    return f"{size} {action_spec.kind} actions"


def _infer_algorithm(archive: CheckpointArchive, policy_spec: PolicySpec, config: RunConfig) -> str:
    family = POLICY_MODULES.get(policy_spec.policy.rpartition(".")[0], config.algorithm.upper() or "SB3")
    if family == "PPO" and "clip_range" not in archive.data:
        return "TRPO" if "cg_max_steps" in archive.data else "A2C"
    return "DDPG" if family == "TD3" and archive.get("target_noise_clip") == 0 else family
