"""A recorded run with two checkpoints, two conditions and several outcomes, all with known counts."""

from tests.support.envs import Corridor, move_right

DEFAULT_CONDITION = "as recorded"
SHORT_CONDITION = "as recorded, max 4 steps"


class TimedCorridor(Corridor):
    """A corridor that terminates after `length` steps, with success if every action was 1."""

    def step(self, action):
        observation, reward, is_success, _, info = super().step(action)
        terminated = self.t == self.length
        return observation, reward, terminated, False, info | {"is_success": is_success}


def move_right_on_seed_0(observation):
    return int(observation[1] == 0)


def record_goal_run(workspace):
    """Record 88 steps in 10 episodes, and embed them with x = t and y = position.

    Checkpoint 0 succeeds in 1 of 4 episodes of 10 steps. Checkpoint 1000 succeeds in all 4, and has 2 capped
    episodes of 4 steps in `SHORT_CONDITION`.
    """
    options = {"name": "walker", "frames": False}
    workspace.record(move_right_on_seed_0, TimedCorridor, episodes=4, step=0, **options)
    workspace.record(move_right, TimedCorridor, episodes=4, step=1000, **options)
    workspace.record(move_right, TimedCorridor, episodes=2, step=1000, seed=10, max_steps=4, **options)
    workspace.embed(method="columns", x="t", y="obs_0")
