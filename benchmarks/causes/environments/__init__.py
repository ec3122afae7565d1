"""The environments of the development set, registered on import."""

import gymnasium as gym

TIME_LIMITS = {
    "discrete_tasks:Navigation": 50,
    "discrete_tasks:Courier": 40,
    "discrete_tasks:Doors": 30,
    "discrete_tasks:Sorting": 20,
    "discrete_tasks:Braking": 200,
    "continuous_tasks:Docking": 40,
    "continuous_tasks:Descent": 60,
    "continuous_tasks:Levitation": 50,
}

for entry_point, time_limit in TIME_LIMITS.items():
    gym.register(
        f"{entry_point.partition(':')[2]}-v0", f"{__name__}.{entry_point}", max_episode_steps=time_limit
    )
