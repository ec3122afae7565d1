"""Workspaces with groups of runs whose returns are given."""

import numpy as np

from rlvisitor.analysis.core.episode_batch import EpisodeBatch
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.app.workflows.runs.editing import move_runs
from tests.support.step_tables import make_agent_spec

EPISODE_LENGTH = 8


def make_batch(episode_return, position=0.0, episode_count=2):
    """Make episodes whose first feature is `position`, and which succeed if their return is at least 10."""
    step_count = EPISODE_LENGTH * episode_count
    return EpisodeBatch(
        lengths=np.full(episode_count, EPISODE_LENGTH),
        observations={"": np.tile(np.float32([position, 0]), (step_count, 1))},
        actions=np.zeros(step_count, np.int64),
        scalars={
            "reward": np.full(step_count, episode_return / EPISODE_LENGTH),
            "info_is_success": np.full(step_count, float(episode_return >= 10)),
        },
        terminated=np.ones(episode_count, np.bool_),
        truncated=np.zeros(episode_count, np.bool_),
    )


def add_group(workspace, name, returns_by_step, env_id="World-v0", env_args=None, **batch_options):
    """Store the runs NAME0, NAME1, …, from one list of their returns for each training step."""
    env = EnvConfig(id=env_id, arguments=env_args or {})
    [agent_id, *_] = workspace.store.add_agents(
        (
            make_agent_spec(f"{step} steps", run=f"{name}{index}", training_step=step, env=env),
            {},
            [make_batch(episode_return, **batch_options)],
        )
        for step, returns in returns_by_step.items()
        for index, episode_return in enumerate(returns)
    )
    run_names = [f"{name}{index}" for index in range(max(map(len, returns_by_step.values())))]
    move_runs(
        workspace.store, workspace.store.load_catalog().get_agent_environment(agent_id), run_names, name
    )
