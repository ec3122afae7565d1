"""A run of CartPole trees that regresses, and needs no torch."""

import gymnasium as gym

from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.trees.agent import serialise_tree
from rlvisitor.analysis.trees.tree import Tree
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import record_agent_in_process
from tests.support.step_tables import make_agent_spec

TIME_LIMIT = 80
# Each checkpoint pushes by the sign of one feature. The pole's angular velocity, 3, always succeeds.
FEATURE_BY_STEP = {1000: 0, 2000: 3, 3000: 2}


def add_regressing_run(workspace, episodes=5):
    """Store the checkpoints with `episodes` episodes each, and return their ids."""
    agent_ids = []
    for step, feature in FEATURE_BY_STEP.items():
        tree = {"feature": feature, "threshold": 0.0, "left": {"value": [0]}, "right": {"value": [1]}}
        spec = make_agent_spec(
            f"{step} steps",
            kind="tree",
            training_step=step,
            env=EnvConfig(id="CartPole-v1", arguments={"max_episode_steps": TIME_LIMIT}),
            observation=(ObservationPart(kind="vector", shape=(4,)),),
        )
        agent_ids.append(workspace.store.add_agent(spec, serialise_tree(Tree.from_dict(tree))))
        if episodes:
            record_agent_in_process(workspace.store, agent_ids[-1], RecordOptions(episodes=episodes), False)
    return agent_ids


def compute_mean_return(step, seeds, time_limit=TIME_LIMIT):
    """Return a checkpoint's mean return from a plain Gymnasium loop."""
    step_count = 0
    with gym.make("CartPole-v1", max_episode_steps=time_limit) as env:
        for seed in seeds:
            observation, is_done = env.reset(seed=seed)[0], False
            while not is_done:
                observation, _, *end_flags, _ = env.step(int(observation[FEATURE_BY_STEP[step]] > 0))
                step_count, is_done = step_count + 1, any(end_flags)
    return step_count / len(seeds)
