"""Action and observation names of common environments, from Gymnasium's documentation."""

import re
from typing import Any

# An environment id inside a file name, without an algorithm prefix such as that of PPO-CartPole-v1.
ENV_ID_PATTERN = re.compile(r"(?<![A-Z0-9])(?![A-Z0-9]+-[A-Z])[A-Z][A-Za-z0-9]*(?:-[A-Za-z0-9]+)*?-v\d+")

DISCRETE_ACTION_NAMES = {
    "Acrobot": ("TORQUE −1", "NO TORQUE", "TORQUE +1"),
    "Blackjack": ("STICK", "HIT"),
    "CarRacing": ("NOOP", "RIGHT", "LEFT", "GAS", "BRAKE"),
    "CartPole": ("LEFT", "RIGHT"),
    "CliffWalking": ("UP", "RIGHT", "DOWN", "LEFT"),
    "FrozenLake": ("LEFT", "DOWN", "RIGHT", "UP"),
    "FrozenLake8x8": ("LEFT", "DOWN", "RIGHT", "UP"),
    "LunarLander": ("NOOP", "LEFT ENGINE", "MAIN ENGINE", "RIGHT ENGINE"),
    "MountainCar": ("LEFT", "NOOP", "RIGHT"),
    "Taxi": ("SOUTH", "NORTH", "EAST", "WEST", "PICK UP", "DROP OFF"),
}

CONTINUOUS_ACTION_NAMES = {
    "BipedalWalker": ("hip 1", "knee 1", "hip 2", "knee 2"),
    "CarRacing": ("steering", "gas", "brake"),
    "Hopper": ("thigh", "leg", "foot"),
    "LunarLander": ("main engine", "side engines"),
    "LunarLanderContinuous": ("main engine", "side engines"),
    "MountainCarContinuous": ("force",),
    "Pendulum": ("torque",),
}

_LUNAR_LANDER_FEATURES = (
    "x",
    "y",
    "x velocity",
    "y velocity",
    "angle",
    "angular velocity",
    "left leg",
    "right leg",
)

OBSERVATION_NAMES = {
    "Acrobot": ("cos θ1", "sin θ1", "cos θ2", "sin θ2", "θ1 velocity", "θ2 velocity"),
    "CartPole": ("cart position", "cart velocity", "pole angle", "pole angular velocity"),
    "LunarLander": _LUNAR_LANDER_FEATURES,
    "LunarLanderContinuous": _LUNAR_LANDER_FEATURES,
    "MountainCar": ("position", "velocity"),
    "MountainCarContinuous": ("position", "velocity"),
    "Pendulum": ("cos θ", "sin θ", "angular velocity"),
}


def get_state_factors(env_name: str, env: Any) -> dict[str, int]:
    """Return the size of each factor that a discrete state index encodes, most significant first."""
    if env_name == "Taxi":
        return {"taxi row": 5, "taxi column": 5, "passenger": 5, "destination": 4}
    if env_name.startswith(("FrozenLake", "Gridworld")) and hasattr(env, "nrow"):
        return {"row": env.nrow, "column": env.ncol}
    return {"row": 4, "column": 12} if env_name.startswith("CliffWalking") else {}
