"""Recording of more episodes of stored agents, played as their existing episodes were."""

from collections.abc import Sequence

from rlvisitor.analysis.agents.loaders import get_policy_remedy, has_policy
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.conditions import normalise_env_args
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.app.workflows.common.validation import validate_options
from rlvisitor.app.workflows.recording.episode_tasks import AgentRecording
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import run_recordings
from rlvisitor.app.workflows.recording.stored_episodes import find_next_seed
from rlvisitor.cache.store import Store

# The `RecordOptions` fields that the stored episodes determine.
CONDITION_OPTION_NAMES = ("seed", "max_steps", "greedy")


def record_additional_episodes(
    store: Store,
    agent_ids: Sequence[str],
    options: RecordOptions,
    condition_name: str | None = None,
    progress: Progress = ignore_progress,
    trust: bool = False,
) -> list[str]:
    """Record `options.episodes` more episodes of each agent, and return the agents' ids.

    All agents get the same seeds, which start after the highest seed of any of them.

    Args:
        options: Its `CONDITION_OPTION_NAMES` are ignored. Frames are as in the existing episodes, unless it
            has `frames=False` or `draw_now=True`.
        condition_name: The condition to play in. An agent that lacks it plays in its default condition.

    Raises:
        VisitorError: If an agent does not exist or cannot be run, or none has the condition.
    """
    catalog = store.load_catalog()
    agents = [catalog.get_agent(agent_id) for agent_id in agent_ids]
    if condition_name and agents and not any(agent.find_group(condition_name) for agent in agents):
        # Raises the error that lists the valid names.
        agents[0].select_condition(condition_name)
    first_seed = find_next_seed(agents)
    recordings = [plan_recording(agent, condition_name, first_seed, options) for agent in agents]
    run_recordings(store, recordings, options, {}, progress, trust)
    return [*agent_ids]


def plan_recording(
    agent: AgentEntry, condition_name: str | None, first_seed: int, options: RecordOptions
) -> AgentRecording:
    """Return a recording from `first_seed` on that plays `agent` as in the condition, or its default one."""
    group = agent.find_group(condition_name or "") or agent.default_group
    condition = group.condition
    if condition.greedy is None and not has_policy(agent.spec):
        raise VisitorError(
            f"The workspace has the episodes of {agent.title}, but no policy to record more with."
            f"{get_policy_remedy(agent.spec)}"
        )
    episodes_with_frames = [info for info in group.episodes if not info.no_frames_reason]
    has_stored_frames = bool(episodes_with_frames) and not any(
        info.has_deferred_frames for info in episodes_with_frames
    )
    condition_options = {
        "seed": first_seed,
        "max_steps": condition.step_cap,
        "greedy": condition.greedy,
        "frames": options.frames and (options.draw_now or bool(episodes_with_frames) or not group.episodes),
        "draw_now": options.frames and (options.draw_now or has_stored_frames),
    }
    return AgentRecording(
        agent.id,
        validate_options(RecordOptions, **options.model_dump() | condition_options),
        normalise_env_args(agent.spec, condition.env_args),
        condition.perturbation,
    )
