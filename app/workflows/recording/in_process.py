"""Recording of live policies: SB3 models, torch modules and callables in the caller's process."""

import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from rlvisitor.analysis.agents.sb3.hyperparameters import read_zip_settings
from rlvisitor.analysis.core.conditions import normalise_env_args, replace_env_args
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import VisitorError, wrap_load_errors
from rlvisitor.analysis.core.formatting import format_compact
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.progress import Progress
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.envs import registry
from rlvisitor.analysis.envs.custom_envs import get_env_name, open_env_source, read_factory_arguments
from rlvisitor.analysis.envs.env_holding import PreparedEnv, prepare_env
from rlvisitor.analysis.envs.introspection import (
    UnwrappedVectorEnv,
    infer_env_config,
    list_wrapper_names,
    unwrap_vector_env,
)
from rlvisitor.analysis.envs.normaliser import Normaliser
from rlvisitor.analysis.envs.object_arguments import read_object_arguments
from rlvisitor.analysis.envs.rollout import seed_global_rngs
from rlvisitor.analysis.envs.simulator import Simulator
from rlvisitor.analysis.envs.space_specs import Env
from rlvisitor.analysis.envs.wrapper_state import WrapperState, apply_wrapper_state
from rlvisitor.app.workflows.recording import policy_conversion
from rlvisitor.app.workflows.recording.agent_rollback import roll_back_agents_on_failure
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions
from rlvisitor.app.workflows.recording.episode_recording import record_episode
from rlvisitor.app.workflows.recording.episode_tasks import AgentRecording, prepare_stored_episodes
from rlvisitor.app.workflows.recording.live_objects import assign_object_keys, hold_policy
from rlvisitor.app.workflows.recording.naming import assign_live_policy_names
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.policy_conversion import LoadedPolicy, is_sb3_model
from rlvisitor.app.workflows.recording.run_settings import save_hyperparameters
from rlvisitor.app.workflows.recording.stored_episodes import has_larger_step_cap, warn_about_skipped_episodes
from rlvisitor.app.workflows.recording.training_env import (
    copy_atari_settings,
    find_training_env,
    reconcile_wrappers,
    select_wrapper_state,
)
from rlvisitor.cache.store import Store

EnvSource = str | Env | Callable[..., Env]
EnvOpener = Callable[[], AbstractContextManager[str | Env]]


class LivePolicyOptions(FrozenModel):
    """The metadata that cannot be read from a module or a callable."""

    outputs: Annotated[
        tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
    ] = ()
    """The names of a module's outputs, in order."""
    discount: float | None = Field(None, ge=0, le=1)
    step: int | None = Field(None, ge=0)
    """The training step, which makes the policy a checkpoint of the run `name`."""
    samples: bool = False
    """Whether actions are sampled by default."""


def record_live_policy(
    store: Store,
    policy: Any,
    env: EnvSource,
    load_options: LoadOptions,
    live_options: LivePolicyOptions,
    options: RecordOptions,
    progress: Progress,
) -> list[EpisodeInfo]:
    """Add `policy` as an agent, record one episode per seed in this process, and return the episodes.

    Args:
        policy: An SB3 model, a torch module or any callable.
        env: An environment, its id, a factory, or a vector environment whose first one is used.
    """
    if not (is_sb3_model(policy) or callable(policy)):
        raise VisitorError(
            "`policy` must be a path, an agent's id, an SB3 model or a callable, "
            f"got {type(policy).__name__}."
        )
    run_name = load_options.name or getattr(policy, "__name__", type(policy).__name__).strip("<>")
    with wrap_load_errors(run_name), seed_global_rngs(0):
        unwrapped_env = unwrap_vector_env(env)
        open_env: EnvOpener = (
            partial(_lend_env, unwrapped_env.env)
            if isinstance(unwrapped_env.env, str)
            else partial(open_env_source, unwrapped_env.env, load_options.env_args, options.frames)
        )
        (spec, files, agent), wrapper_state, settings, prepared_env = _load_policy(
            policy, unwrapped_env, open_env, load_options, live_options
        )
    if (step := live_options.step) is not None:
        spec = spec.model_copy(update={"name": f"{format_compact(step)} steps", "training_step": step})
    spec = spec.model_copy(update={"is_stochastic": live_options.samples})
    config = spec.env
    catalog = store.load_catalog()
    spec = assign_object_keys(spec, prepared_env, catalog, load_options.name)
    spec = assign_live_policy_names(spec, catalog, run_name, bool(load_options.name))
    env_args = normalise_env_args(spec, config.arguments)
    with roll_back_agents_on_failure(store) as added_ids:
        agent_id = store.add_agent(spec, files)
        added_ids.append(agent_id)
        stored_spec = store.read_agent_spec(agent_id)
        if prepared_env and stored_spec.env.is_custom:
            prepared_env.hold_factory(
                replace_env_args(stored_spec.env, env_args), is_default=env_args is None
            )
        hold_policy(stored_spec, policy, agent, options.is_greedy(spec))
        if settings:
            save_hyperparameters(store, store.load_catalog().get_agent(agent_id), settings)
        normaliser, enable_rendering = Normaliser.from_files(files), options.needs_rendering(spec)
        stored_episodes = prepare_stored_episodes(
            store, store.load_catalog().get_agent(agent_id), AgentRecording(agent_id, options, env_args)
        )
        stored_seeds = {info.seed for info in stored_episodes}
        episodes = []
        for seed in options.seeds:
            with (
                _open_simulator(open_env, config, normaliser, enable_rendering) as simulator,
                apply_wrapper_state(simulator.env, wrapper_state),
            ):
                # The caller's objects may change between calls, so an equal seed must not overwrite.
                suffix, is_new_seed = uuid.uuid4().hex[:6], seed not in stored_seeds
                episodes.append(
                    record_episode(
                        store, agent_id, agent, simulator, seed, options, suffix, is_new_seed, env_args
                    )
                )
            progress(
                f"Recorded {len(episodes):,} of {options.episodes:,} episodes",
                len(episodes) / options.episodes,
            )
    if stored_episodes:
        entry = store.load_catalog().get_agent(agent_id)
        skipped_episodes = [info for info in episodes if has_larger_step_cap(entry, info, options.max_steps)]
        warn_about_skipped_episodes(skipped_episodes, [entry], options.max_steps)
    return episodes


def _lend_env(env: str | Env) -> AbstractContextManager[str | Env]:
    """Return a context manager that yields `env` and leaves it open."""
    return nullcontext(env)


def _load_policy(
    policy: Any,
    unwrapped_env: UnwrappedVectorEnv,
    open_env: EnvOpener,
    load_options: LoadOptions,
    live_options: LivePolicyOptions,
) -> tuple[LoadedPolicy, WrapperState, dict[str, object], PreparedEnv | None]:
    """Convert `policy`.

    Returns:
        The policy, its wrappers' state at the start of each episode, its settings, and the factory to hold if
        the environment is an object that Gymnasium's registry cannot rebuild.
    """
    is_model, is_env_id = is_sb3_model(policy), isinstance(unwrapped_env.env, str)
    frame_stack = load_options.frame_stack or unwrapped_env.frame_stack
    if not is_model and (frame_stack or load_options.statistics or unwrapped_env.normaliser):
        raise VisitorError(
            "`frame_stack`, `statistics`, VecFrameStack and VecNormalize apply only to an SB3 model. "
            "For a module or a callable, stack or normalise the observations with a wrapper."
        )
    if not is_env_id and load_options.wrappers:
        raise VisitorError("`wrappers` apply to an environment id, not to an object.")
    config = load_options.apply_to(EnvConfig(id=""))
    if is_env_id:
        registry.hold_registration(config.id)
        config, _ = registry.resolve_env_config(config, trust=True)
    training = find_training_env(policy) if is_model else None
    if is_model:
        from stable_baselines3.common.vec_env import VecFrameStack, unwrap_vec_wrapper

        from rlvisitor.analysis.agents.sb3.conversion import infer_preprocessing

        archive = policy_conversion.build_archive(policy)
        statistics = policy_conversion.find_statistics(
            policy, archive, load_options.statistics, unwrapped_env.normaliser
        )
        stack_wrapper = policy.get_env() and unwrap_vec_wrapper(policy.get_env(), VecFrameStack)
        frame_stack = frame_stack or (stack_wrapper.stacked_obs.n_stack if stack_wrapper else 1)
        config = config.model_copy(update={"frame_stack": frame_stack})
        if is_env_id:
            config, _ = infer_preprocessing(config, archive)
        if training and not load_options.wrappers:
            config = copy_atari_settings(config, training)
    with open_env() as env:
        inferred_config = None if isinstance(env, str) else infer_env_config(env)
        wrapper_names = () if isinstance(env, str) else list_wrapper_names(env)
        if inferred_config:
            config = inferred_config.model_copy(update={"frame_stack": config.frame_stack})
        elif not isinstance(env, str):
            is_instance = env is unwrapped_env.env
            arguments = (
                read_object_arguments(env) if is_instance else read_factory_arguments(unwrapped_env.env, env)
            )
            config = replace_env_args(config, arguments | load_options.env_args)
        with _open_simulator(partial(_lend_env, env), config) as simulator:
            training_step = policy.num_timesteps if is_model else live_options.step
            wrapper_state, copied_names = select_wrapper_state(simulator, training, training_step)
            with apply_wrapper_state(simulator.env, wrapper_state):
                spec, files, agent = (
                    policy_conversion.convert_sb3_model(policy, archive, statistics, simulator)
                    if is_model
                    else _convert_callable(policy, simulator, live_options)
                )
            if training:
                spec = reconcile_wrappers(spec, simulator, training, is_env_id and not load_options.wrappers)
    settings = read_zip_settings(archive) if is_model else {}
    notes = (f"{name} with the statistics of training" for name in copied_names)
    prepared_env = None
    if not (isinstance(env, str) or inferred_config):
        copied_state = wrapper_state if copied_names or env is unwrapped_env.env else None
        prepared_env = prepare_env(unwrapped_env.env, env, load_options.env_args, copied_state)
        env_updates = {
            "factory": prepared_env.import_path,
            "arguments": prepared_env.arguments | spec.env.arguments,
        }
        spec = spec.model_copy(update={"env": spec.env.model_copy(update=env_updates)})
    spec_updates = {
        # An `EnvConfig` does not hold a wrapper's statistics.
        "replayable": (is_env_id or inferred_config is not None) and not copied_names,
        "wrapper_classes": wrapper_names,
        "pipeline": (*spec.pipeline, *notes),
    }
    return (spec.model_copy(update=spec_updates), files, agent), wrapper_state, settings, prepared_env


def _convert_callable(policy: Any, simulator: Simulator, options: LivePolicyOptions) -> LoadedPolicy:
    torch = sys.modules.get("torch")
    if torch and isinstance(policy, torch.nn.Module):
        return policy_conversion.convert_module(policy, simulator, options.outputs, options.discount)
    return policy_conversion.convert_function(policy, simulator, options.discount)


@contextmanager
def _open_simulator(
    open_env: EnvOpener,
    config: EnvConfig,
    normaliser: Normaliser | None = None,
    enable_rendering: bool = True,
) -> Iterator[Simulator]:
    with open_env() as env:
        if isinstance(env, str):
            simulator = Simulator.from_config(
                config, normaliser, trust=True, enable_rendering=enable_rendering
            )
        else:
            config = config.model_copy(update={"id": get_env_name(env)})
            simulator = Simulator(env, config, normaliser, is_borrowed=True)
        with simulator:
            yield simulator
