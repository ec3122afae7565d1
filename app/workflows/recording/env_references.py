"""Conversion of an `env` argument from Python to the text that options carry to worker processes."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rlvisitor.analysis.core.errors import VisitorError, wrap_load_errors
from rlvisitor.analysis.core.held_objects import hold_object
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.app.workflows.common.validation import validate_options
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions

if TYPE_CHECKING:
    from rlvisitor.app.workflows.recording.in_process import EnvSource


def create_env_reference(env: EnvSource, env_args: Mapping[str, Any] | str | None = None) -> str:
    """Return the text that `resolve_env_config` resolves to `env`, in this process and its workers.

    Args:
        env: An id, which is returned as it is, or an instance, a class or a factory, which is then held.
        env_args: The arguments that a class or a factory will be called with.
    """
    if isinstance(env, str):
        # Without Gymnasium, this process has registered nothing.
        if "gymnasium" in sys.modules:
            from rlvisitor.analysis.envs.registry import hold_registration

            hold_registration(env)
        return env
    from rlvisitor.analysis.envs.custom_envs import derive_key
    from rlvisitor.analysis.envs.rollout import seed_global_rngs

    arguments = validate_options(LoadOptions, env_args=env_args).env_args
    with wrap_load_errors("`env`"), seed_global_rngs(0):
        config = _hold_env(env, arguments)
    hold_object(key := derive_key(config.model_dump_json()), config)
    return f"{config.id}@{key}"


def apply_env_source(load_options: LoadOptions, env: EnvSource | None) -> LoadOptions:
    """Return `load_options` with the reference of `env`, unless `env` is None."""
    if env is None:
        return load_options
    return load_options.model_copy(update={"env": create_env_reference(env, load_options.env_args)})


def _hold_env(source: Any, env_args: dict[str, Any]) -> EnvConfig:
    from rlvisitor.analysis.envs.custom_envs import get_env_name, open_env_source
    from rlvisitor.analysis.envs.env_holding import prepare_env
    from rlvisitor.analysis.envs.introspection import infer_env_config, unwrap_vector_env

    unwrapped = unwrap_vector_env(source)
    if unwrapped.frame_stack or unwrapped.normaliser:
        raise VisitorError(
            "VecFrameStack and VecNormalize apply only to a live SB3 model. Pass a single environment, "
            "and for a checkpoint `frame_stack` or `statistics`."
        )
    with open_env_source(unwrapped.env, env_args, enable_rendering=False) as env:
        if not env_args and (registered_config := infer_env_config(env)):
            return registered_config
    prepared_env = prepare_env(unwrapped.env, env, env_args)
    config = EnvConfig(
        id=get_env_name(env),
        arguments=prepared_env.arguments,
        factory=prepared_env.import_path,
        object_key=None if prepared_env.import_path else prepared_env.compute_key(),
    )
    prepared_env.hold_factory(config)
    return config
