"""Factories of agent specs and step tables for tests."""

import numpy as np

from rlvisitor.analysis.core.catalog import AgentEntry, AgentNotes
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.spaces import ActionSpec, ObservationPart
from rlvisitor.analysis.core.specs import AgentSpec, EnvConfig
from rlvisitor.analysis.core.steps import EpisodeSteps, StepTable


def make_agent_spec(name="agent", **fields):
    defaults = {
        "kind": "function",
        "run": "run",
        "env": EnvConfig(id="World-v0"),
        "observation": (ObservationPart(kind="vector", shape=(2,)),),
        "action": ActionSpec(kind="discrete", names=("LEFT", "RIGHT")),
    }
    return AgentSpec(name=name, **(defaults | fields))


def make_step_table(**rewards_by_agent):
    """Build a table from one list of rewards per episode, by agent name. Actions alternate from LEFT."""
    episodes = []
    for agent_index, (name, episode_rewards) in enumerate(rewards_by_agent.items()):
        infos = tuple(
            EpisodeInfo(
                id=f"{name}_s{seed}",
                agent=name,
                seed=seed,
                greedy=True,
                length=len(rewards),
                total_reward=sum(rewards),
                rewarded_steps=sum(reward > 0 for reward in rewards),
                terminated=True,
                truncated=False,
            )
            for seed, rewards in enumerate(episode_rewards)
        )
        agent = AgentEntry(
            name, make_agent_spec(name, training_step=1000 * agent_index), 0.0, AgentNotes(), infos
        )
        for info, rewards in zip(infos, episode_rewards, strict=True):
            columns = {"reward": np.array(rewards, float), "action": np.arange(len(rewards)) % 2}
            episodes.append(EpisodeSteps(info, agent, columns))
    return StepTable(episodes)
