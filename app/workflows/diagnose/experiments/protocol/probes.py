"""The calls in a worker process that find an agent's alternative settings."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlvisitor.analysis.core.conditions import replace_env_args
from rlvisitor.analysis.core.errors import wrap_load_errors
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.app.workflows.recording.episode_recording import load_store_and_agent

if TYPE_CHECKING:
    from rlvisitor.analysis.envs.setting_inspection import ProtocolSettings


def read_settings(
    config: EnvConfig, trust: bool, lists_versions: bool, send_heartbeat: Callable[[], None]
) -> ProtocolSettings:
    from rlvisitor.analysis.envs.setting_inspection import inspect_settings

    with wrap_load_errors(f"the settings of {config.id}"):
        return inspect_settings(config, trust, lists_versions, send_heartbeat)


def estimate_statistics(
    root: Path, agent_id: str, env_args: Mapping[str, Any], trust: bool, send_heartbeat: Callable[[], None]
) -> str | None:
    """Return the result of `estimate_normaliser` as `SettingChange.statistics`."""
    from rlvisitor.analysis.envs.statistics_estimation import estimate_normaliser

    with wrap_load_errors(f"the agent {agent_id}"):
        store, agent = load_store_and_agent(root, agent_id, trust)
        spec = store.read_agent_spec(agent_id)
        normaliser = estimate_normaliser(
            agent, spec, replace_env_args(spec.env, env_args), trust, send_heartbeat
        )
    return normaliser.to_bytes().decode() if normaliser else None
