"""The targets that follow stored runs, with the settings that they were recorded with."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median_low

from rlvisitor.analysis.agents.checkpoint import SB3_FORMAT
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.app.workflows.recording.additional_episodes import plan_recording
from rlvisitor.app.workflows.recording.checkpoint_follower import FollowTarget
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions
from rlvisitor.app.workflows.recording.options import RecordOptions


def find_source_path(run_agents: Sequence[AgentEntry]) -> Path | None:
    """Return the path that a run was recorded from, or None unless it consists of local SB3 zips.

    A policy file's `--activation` and similar options are not stored, so only the command can follow its run.
    """
    identity = (agent := run_agents[-1]).run_identity
    is_local = identity and agent.spec.kind == SB3_FORMAT and Path(identity.path).is_absolute()
    return Path(identity.path) if identity and is_local else None


def build_follow_target(run_agents: Sequence[AgentEntry], directory: Path, max_episodes: int) -> FollowTarget:
    """Return a target that records a run's new checkpoints as its checkpoints in `run_agents` were."""
    played_agents = [
        agent for agent in run_agents if agent.episodes and not agent.default_group.condition.perturbation
    ]
    template, options = (played_agents or run_agents)[-1], RecordOptions()
    if played_agents:
        # The median ignores a checkpoint of which the user has recorded more, or a diagnosis has.
        episode_count = median_low(len(agent.default_group.episodes) for agent in played_agents)
        first_seed = template.default_group.episodes[0].seed or 0
        options = plan_recording(template, None, first_seed, RecordOptions(episodes=episode_count)).options
    env, identity = template.spec.env, template.run_identity
    load_options = LoadOptions(
        env=env.id,
        name=None if identity and identity.is_named_by_path else template.run_key,
        frame_stack=env.frame_stack,
        wrappers=env.wrappers,
        env_args=dict(template.default_group.condition.env_args),
    )
    options = options.model_copy(update={"episodes": min(options.episodes, max_episodes)})
    return FollowTarget(directory, options, load_options, tuple(run_agents))
