"""What the end of an episode means in the tasks of Gymnasium, MiniGrid and this project."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rlvisitor.analysis.core.conditions import get_env_args
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.analysis.core.success.ending_rule import (
    GOAL_RULE,
    NO_RULE,
    SURVIVAL_RULE,
    EndingRule,
    make_bonus_rule,
)

CRASH_REWARD = -100
_BONUS_RULE = make_bonus_rule(0)
_CRASH_RULE = GOAL_RULE._replace(penalty_threshold=math.nextafter(CRASH_REWARD, 0))

_ATARI_ID_PATTERN = re.compile(r"^ALE/|(NoFrameskip|Deterministic|-ram)-v\d$")
_ATARI_ACTION_PATTERN = re.compile(r"(UP|DOWN)?(RIGHT|LEFT)?(FIRE)?")
_MINIGRID_ID_PATTERN = re.compile(r"(MiniGrid|BabyAI)-.+-v\d+")


class Task(NamedTuple):
    """A known task. The fields after `step_limit` distinguish it from another one with the same id."""

    rule: EndingRule
    step_limit: int | None = None
    """The registered time limit. It identifies the timeouts in data that has only a `done` flag."""
    action_counts: tuple[int, ...] = ()
    """The number of discrete actions or of continuous dimensions, in each variant."""
    feature_counts: tuple[int, ...] = ()
    """The size of a vector observation, in each variant."""
    final_rewards: tuple[float, ...] = ()
    """The possible rewards of a terminal step, if they are a finite set."""

    def get_rule(self, env_args: Mapping[str, Any]) -> EndingRule:
        """Return the rule for an episode with the environment arguments `env_args`."""
        if not env_args.get("terminate_when_unhealthy", True):
            return NO_RULE
        match env_args.get("reward_schedule"):
            case [int() | float() as goal_reward, int() | float() as hole_reward, _]:
                is_goal_better = goal_reward > hole_reward
                return make_bonus_rule((goal_reward + hole_reward) / 2) if is_goal_better else NO_RULE
        return self.rule


OPEN_ENDED_TASK = Task(NO_RULE)
MINIGRID_TASK = Task(_BONUS_RULE)
_MUJOCO_VERSIONS = (2, 3, 4, 5)

_TASK_ROWS: tuple[tuple[tuple[str, ...], tuple[int, ...], Task], ...] = (
    (("CartPole", "phys2d/CartPole"), (0,), Task(SURVIVAL_RULE, 200, (2,), (4,))),
    (("CartPole", "phys2d/CartPole"), (1,), Task(SURVIVAL_RULE, 500, (2,), (4,))),
    (("MountainCar",), (0,), Task(GOAL_RULE, 200, (3,), (2,))),
    (("MountainCarContinuous",), (0,), Task(GOAL_RULE, 999, (1,), (2,))),
    (("Acrobot",), (1,), Task(GOAL_RULE, 500, (3,), (6,))),
    (("LunarLander", "LunarLanderContinuous"), (2, 3), Task(_BONUS_RULE, 1000, (4, 2), (8,), (100, -100))),
    (("BipedalWalker",), (2, 3), Task(_CRASH_RULE, 1600, (4,), (24,))),
    (("BipedalWalkerHardcore",), (2, 3), Task(_CRASH_RULE, 2000, (4,), (24,))),
    # Earlier versions report a finished lap as a truncation.
    (("CarRacing",), (3,), Task(_CRASH_RULE, 1000, (3, 5))),
    (("Blackjack", "tabular/Blackjack"), (0, 1), Task(_BONUS_RULE, None, (2,), (), (1.5, 1, 0, -1))),
    (("FrozenLake",), (0, 1), Task(_BONUS_RULE, 100, (4,), (), (1, 0))),
    (("FrozenLake8x8",), (0, 1), Task(_BONUS_RULE, 200, (4,), (), (1, 0))),
    (("CliffWalking", "CliffWalkingSlippery", "tabular/CliffWalking"), (0, 1), Task(GOAL_RULE, None, (4,))),
    (("Taxi",), (3, 4), Task(GOAL_RULE, 200, (6,))),
    (("Gridworld",), (0,), Task(GOAL_RULE, 30, (4,), (), (-1,))),
    (("Boat",), (0,), Task(GOAL_RULE, 150, (3,), (3,))),
    (("InvertedPendulum",), _MUJOCO_VERSIONS, Task(SURVIVAL_RULE, 1000, (1,), (4,))),
    (("InvertedDoublePendulum",), _MUJOCO_VERSIONS, Task(SURVIVAL_RULE, 1000, (1,), (9, 11))),
    (("Hopper",), _MUJOCO_VERSIONS, Task(SURVIVAL_RULE, 1000, (3,), (11, 12))),
    (("Walker2d",), _MUJOCO_VERSIONS, Task(SURVIVAL_RULE, 1000, (6,), (17, 18))),
    (("Ant",), _MUJOCO_VERSIONS, Task(SURVIVAL_RULE, 1000, (8,), (27, 29, 105, 107, 111, 113))),
    (("Humanoid",), _MUJOCO_VERSIONS, Task(SURVIVAL_RULE, 1000, (17,), (45, 348, 350, 376, 378))),
    (("Pendulum", "phys2d/Pendulum"), (0, 1), OPEN_ENDED_TASK),
    (("Reacher", "Pusher", "HalfCheetah", "Swimmer", "HumanoidStandup"), _MUJOCO_VERSIONS, OPEN_ENDED_TASK),
    (("Wildfire", "SWM", "MiniGrid-Playground"), (0,), OPEN_ENDED_TASK),
)
TASKS = {
    f"{name}-v{version}": task
    for names, versions, task in _TASK_ROWS
    for name in names
    for version in versions
}
"""By environment id. An id without a version is the class name of a user's environment."""


def find_task(spec: AgentSpec, episodes: Sequence[EpisodeInfo]) -> Task | None:
    """Return the task that `spec.env.id` names, unless the spaces or the final rewards contradict it."""
    # RL Zoo's NoVel variants only mask observations.
    task = TASKS.get(spec.env.id.replace("NoVel-v", "-v"))
    if task is None and _MINIGRID_ID_PATTERN.fullmatch(spec.env.id):
        task = MINIGRID_TASK
    if task is None:
        return OPEN_ENDED_TASK if _is_atari(spec) else None
    return task if _has_task_spaces(task, spec) and _has_task_rewards(task, spec, episodes) else None


def _is_atari(spec: AgentSpec) -> bool:
    """Detect Atari. Only SB3 agents have `spec.atari`, and an id such as Pong-v4 has no marker."""
    first_name, *other_names = spec.action.names or ("",)
    has_atari_actions = first_name == "NOOP" and all(map(_ATARI_ACTION_PATTERN.fullmatch, other_names))
    has_atari_signature = has_atari_actions and spec.env.id.endswith(("-v0", "-v4"))
    return spec.atari or has_atari_signature or _ATARI_ID_PATTERN.search(spec.env.id) is not None


def _has_task_spaces(task: Task, spec: AgentSpec) -> bool:
    action_count = len(spec.action.names)
    if not spec.is_imported:
        has_wrappers = bool(spec.env.wrappers or spec.wrapper_classes)
        return has_wrappers or not task.action_counts or action_count in task.action_counts
    feature_count = sum(math.prod(part.shape) for part in spec.observation)
    has_features = not task.feature_counts or feature_count in task.feature_counts
    # An import lacks the discrete actions that were never taken.
    has_actions = action_count <= max(task.action_counts, default=action_count)
    return has_actions and (has_features or spec.has_image_observations)


def _has_task_rewards(task: Task, spec: AgentSpec, episodes: Sequence[EpisodeInfo]) -> bool:
    """Return False if the final rewards were clipped, scaled or shaped, and the task's rule reads them."""
    if not (task.rule.uses_final_reward or task.final_rewards):
        return True
    final_rewards = {
        info.ending.final_reward
        for info in episodes
        # With a single `done` flag, an episode at the time limit may not have terminated.
        if info.terminated and info.length != task.step_limit and info.ending
        if "reward_schedule" not in get_env_args(spec, info)
    }
    rewards = [reward for reward in final_rewards if reward is not None]
    if task.final_rewards:
        return all(reward in task.final_rewards for reward in rewards)
    if spec.has_registered_env:
        return True
    if task.rule == _CRASH_RULE:
        return CRASH_REWARD in rewards or all(reward > 0 for reward in rewards)
    return all(reward == -1 or 0 <= reward <= 1 for reward in rewards)
