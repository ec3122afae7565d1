"""Dispatch of `Workspace.record` to the workflow for checkpoints and stored agents, or for live policies."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.progress import Progress
from rlvisitor.app.workflows.common.validation import get_id, validate_option_names, validate_options
from rlvisitor.app.workflows.recording.additional_episodes import (
    CONDITION_OPTION_NAMES,
    record_additional_episodes,
)
from rlvisitor.app.workflows.recording.checkpoint_follower import FollowTarget
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions
from rlvisitor.app.workflows.recording.env_references import apply_env_source
from rlvisitor.app.workflows.recording.following import FollowOptions, follow_trainings, resolve_followed_path
from rlvisitor.app.workflows.recording.log_import import import_named_files
from rlvisitor.app.workflows.recording.log_search import find_named_logs
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import record_agents
from rlvisitor.cache.store import Store

if TYPE_CHECKING:
    from rlvisitor.app.workflows.recording.in_process import EnvSource

LIVE_OPTION_NAMES = ("outputs", "discount", "step")


def dispatch_recording(
    store: Store,
    policy: Any,
    env: EnvSource | None,
    raw_options: dict[str, Any],
    progress: Progress,
    trust: bool,
    more: bool = False,
    condition_name: str | None = None,
    follow_options: FollowOptions | None = None,
) -> list[str]:
    """Validate the arguments of `Workspace.record`, record `policy`, and return the agents' ids."""
    validate_option_names(raw_options, [*RecordOptions.model_fields, *LoadOptions.model_fields, "step"])
    load_kwargs = {key: value for key, value in raw_options.items() if key in LoadOptions.model_fields}
    live_kwargs = {key: value for key, value in raw_options.items() if key in LIVE_OPTION_NAMES}
    record_kwargs = {key: value for key, value in raw_options.items() if key in RecordOptions.model_fields}
    load_options = validate_options(LoadOptions, env=env if isinstance(env, str) else None, **load_kwargs)
    options = validate_options(RecordOptions, **record_kwargs)
    if follow_options and follow_options.follow:
        if more or condition_name or "step" in live_kwargs:
            raise VisitorError("`follow` (--follow) cannot be combined with `more`, `condition` or `step`.")
        load_options = apply_env_source(load_options, env)
        paths = [
            resolve_followed_path(store, item) for item in (policy if isinstance(policy, list) else [policy])
        ]
        targets = [FollowTarget(path, options, load_options) for path in paths]
        return follow_trainings(store, targets, follow_options.idle_timeout, progress, trust).agent_ids
    if follow_options and follow_options.idle_timeout is not None:
        raise VisitorError("`idle_timeout` (--idle-timeout) requires `follow` (--follow).")
    if more:
        _validate_no_condition_options(options, load_options, [*live_kwargs])
        agent_ids = [*map(get_id, policy if isinstance(policy, list) else [policy])]
        return record_additional_episodes(store, agent_ids, options, condition_name, progress, trust)
    if condition_name:
        raise VisitorError(
            "`condition` selects the episodes to record more of, so it requires `more` (--more)."
        )
    if isinstance(policy, str | Path | AgentEntry | list):
        if "step" in live_kwargs or (live_kwargs and isinstance(policy, AgentEntry)):
            raise VisitorError(
                f"`{max(live_kwargs)}` applies to a module or a callable. A checkpoint has its own."
            )
        load_options = apply_env_source(load_options, env)
        items = policy if isinstance(policy, list) else [policy]
        sources = [item.id if isinstance(item, AgentEntry) else item for item in items]
        return record_agents(store, sources, options, load_options, progress, trust)
    if options.scheduler:
        raise VisitorError(
            "A live policy runs in this process. With `scheduler`, pass a checkpoint or an agent's id."
        )
    if load_options.custom_objects:
        raise VisitorError(
            "`custom_objects` applies to a checkpoint or a stored agent, not to a live policy."
        )
    if names := load_options.model_dump(
        include={"activation", "action_scaling", "pixel_max", "module"}, exclude_none=True
    ):
        raise VisitorError(f"`{min(names)}` applies to a policy file, not to a live policy.")
    if env is None:
        raise VisitorError("A model or a callable needs an environment: record(policy, env).")
    from rlvisitor.app.workflows.recording.in_process import LivePolicyOptions, record_live_policy

    live_options = validate_options(LivePolicyOptions, **live_kwargs)
    log_files = find_named_logs(load_options.logs)
    episodes = record_live_policy(store, policy, env, load_options, live_options, options, progress)
    import_named_files(store, episodes[0].agent, log_files)
    return [episodes[0].agent]


def _validate_no_condition_options(
    options: RecordOptions, load_options: LoadOptions, live_option_names: list[str]
) -> None:
    """Raise `VisitorError` for an option whose value `more` takes from the stored episodes."""
    if names := [
        *options.model_dump(include={*CONDITION_OPTION_NAMES}, exclude_defaults=True),
        *load_options.model_dump(exclude_defaults=True),
        *live_option_names,
    ]:
        raise VisitorError(
            "`more` plays a stored agent as its episodes were played, "
            f"so it cannot be combined with `{names[0]}`."
        )
