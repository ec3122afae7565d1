"""Episode headers from reward lists and from real environments, and their outcomes."""

import gymnasium as gym
import numpy as np

from rlvisitor.analysis.core.catalog import AgentEntry, AgentNotes, assign_judges
from rlvisitor.analysis.core.episode import EpisodeInfo, summarise_endings
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.envs.space_specs import describe_actions
from tests.support.step_tables import make_agent_spec

END_FLAGS = {
    "terminated": {"terminated": True},
    "truncated": {"truncated": True},
    "capped": {"truncated": True, "capped": True, "step_cap": 20},
    "interrupted": {"truncated": True, "capped": True, "seed": None},
    "unflagged": {},
}


def make_info(rewards, end="terminated", flags=None, **fields):
    """Build the header of an episode with `rewards`, and with `flags` as its `is_success` at each step."""
    scalars = {"reward": np.array(rewards, float)}
    if flags is not None:
        scalars["info_is_success"] = np.array(flags, float)
    defaults = {"id": "", "agent": "", "seed": 0, "greedy": True, "terminated": False, "truncated": False}
    return EpisodeInfo(
        length=len(rewards),
        total_reward=float(sum(rewards)),
        rewarded_steps=sum(reward > 0 for reward in rewards),
        ending=summarise_endings(scalars, np.array([len(rewards)]))[0],
        **(defaults | END_FLAGS[end] | fields),
    )


def make_agent(infos, env_id="World-v0", name="agent", **spec_fields):
    spec = make_agent_spec(name, **({"env": EnvConfig(id=env_id)} | spec_fields))
    episodes = (info.model_copy(update={"id": f"{name}_s{index}"}) for index, info in enumerate(infos))
    return AgentEntry(name, spec, 0.0, AgentNotes(), tuple(episodes))


def make_import(infos, env_id="World-v0", feature_count=4, **spec_fields):
    observation = (ObservationPart(kind="vector", shape=(feature_count,)),)
    return make_agent(
        infos, env_id, kind="imported", replayable=False, observation=observation, **spec_fields
    )


def list_judgements(*agents):
    return [judgement for agent in assign_judges(agents) for judgement in agent.judgement_by_episode.values()]


def list_outcomes(*agents):
    return [judgement.outcome for judgement in list_judgements(*agents)]


def play_episodes(env_id, policies, is_solved, **env_args):
    """Play each of `policies` once, on seeds 0, 1, …

    Args:
        policies: Functions of the unwrapped environment and the observation. None acts randomly.
        is_solved: The ground truth, from the unwrapped environment, the last observation and `terminated`.

    Returns:
        The agent with the episodes' headers, and the true outcome of each.
    """
    infos, true_outcomes = [], []
    with gym.make(env_id, disable_env_checker=True, **env_args) as env:
        for seed, policy in enumerate(policies):
            (observation, _), rewards, terminated, truncated = env.reset(seed=seed), [], False, False
            env.action_space.seed(seed)
            while not (terminated or truncated):
                action = policy(env.unwrapped, observation) if policy else env.action_space.sample()
                observation, reward, terminated, truncated, _ = env.step(action)
                rewards.append(float(reward))
            infos.append(make_info(rewards, "unflagged", terminated=bool(terminated), truncated=truncated))
            is_success = is_solved(env.unwrapped, observation, terminated)
            true_outcomes.append("success" if is_success else "failure" if terminated else "timeout")
        action_spec = describe_actions(env.action_space, env)
    return make_agent(infos, env=EnvConfig(id=env_id, arguments=env_args), action=action_spec), true_outcomes
