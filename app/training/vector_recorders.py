"""One `EpisodeRecorder` per sub-environment, for both Gymnasium's and SB3's vector environments."""

from pathlib import Path
from typing import Any

import gymnasium as gym

from rlvisitor.analysis.envs.custom_envs import get_env_name
from rlvisitor.analysis.envs.object_arguments import read_object_arguments
from rlvisitor.analysis.envs.vector_inspection import SubEnvInfo, inspect_sub_envs
from rlvisitor.app.training.episode_recorder import EpisodeRecorder, create_recording_target
from rlvisitor.app.training.raw_rewards import check_full_games, check_worker_rewards
from rlvisitor.app.workspace import Workspace


class _TemplateEnv(gym.Wrapper[Any, Any, Any, Any]):
    """A stand-in for one sub-environment, with the spaces that the vector wrappers give it."""

    stack_size: int


def create_recorders(
    vector_env: Any,
    spaces: tuple[Any, Any],
    workspace: Workspace | str | Path,
    name: str | None,
    every: int,
    frames: bool,
    stack_size: int | None,
) -> list[EpisodeRecorder]:
    """Create a recorder for each sub-environment of `vector_env`. All write to the same agent.

    `spaces` holds the observation and action space of one sub-environment, and `stack_size` is the number of
    frames that `vector_env` itself stacks in an image. The other parameters are those of `RecordEpisodes`.
    """
    envs = getattr(vector_env.unwrapped, "envs", None) or [None] * vector_env.num_envs
    template_env = _TemplateEnv(envs[0] or gym.Env())
    template_env.observation_space, template_env.action_space = spaces
    pipeline_note = None if envs[0] else "Rewards and episode ends as the vector environment gave them"
    if stack_size:
        template_env.stack_size = stack_size
    if envs[0]:
        for env in envs:
            check_full_games(env)
        env_id = get_env_name(envs[0])
    else:
        sub_envs = inspect_sub_envs(vector_env)
        check_worker_rewards(vector_env, sub_envs)
        worker_env_id = _find_worker_env_id(vector_env, sub_envs[0]) if sub_envs else None
        env_id = worker_env_id or get_env_name(vector_env)
    target = create_recording_target(workspace, template_env, env_id, name, every, pipeline_note)
    env_args = _read_shared_arguments(envs) if envs[0] else {}
    return [EpisodeRecorder(target, env, frames and env is not None, env_args) for env in envs]


def _read_shared_arguments(envs: list[Any]) -> dict[str, Any]:
    """Return the arguments that all `envs` have. The others randomise one training distribution."""
    first_args, *other_args = map(read_object_arguments, envs)
    return {
        name: value
        for name, value in first_args.items()
        if all(arguments.get(name, ...) == value for arguments in other_args)
    }


def _find_worker_env_id(vector_env: Any, sub_env: SubEnvInfo) -> str | None:
    # The spec of a Transform wrapper holds its function. A worker crashes if that cannot be pickled.
    if sub_env.env_id or any(wrapper.name.startswith("Transform") for wrapper in sub_env.wrappers):
        return sub_env.env_id
    spec = vector_env.unwrapped.get_attr("spec")[0]
    return spec.id if spec else None


def distribute_signals(recorders: list[EpisodeRecorder], signals: dict[str, Any]) -> None:
    """Pass row `i` of each signal to `recorders[i]`."""
    for index, recorder in enumerate(recorders):
        recorder.set_signals({name: rows[index] for name, rows in signals.items()})
