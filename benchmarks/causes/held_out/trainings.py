"""The trainings of the held-out set."""

from dataclasses import replace

import numpy as np
from stable_baselines3.common.noise import NormalActionNoise
from torch import nn

from benchmarks.causes.training import Stage, Training

PACKAGE = "benchmarks.causes.held_out.environments"
WRAPPER_MODULE = "benchmarks.causes.held_out.wrappers"
SUCCESS_WRAPPER = {f"{WRAPPER_MODULE}.RecordSuccess": {}}
SHAPING_WRAPPER = f"{WRAPPER_MODULE}.MountainCarShaping"
OFF_POLICY = {
    "batch_size": 128,
    "buffer_size": 30_000,
    "learning_starts": 1_000,
    "learning_rate": 3e-3,
    "gamma": 0.95,
    "tau": 0.03,
    "policy_kwargs": {"net_arch": [64, 64]},
}

ENERGY_SHAPING = Training(
    "MountainCar-v0",
    (Stage(5),),
    wrappers={**SUCCESS_WRAPPER, SHAPING_WRAPPER: {"energy_weight": 1000.0}},
    package=None,
    normalise=True,
    logs=("monitor",),
)
SPEED_BONUS = replace(
    ENERGY_SHAPING,
    stages=(Stage(7),),
    checkpoint_interval=12_288,
    wrappers={**SUCCESS_WRAPPER, SHAPING_WRAPPER: {"speed_weight": 3.0}},
    hyperparameters={"gamma": 0.985},
)

PUSHING = Training("Pushing-v0", (Stage(1),), package=PACKAGE)
CONTACT_BONUS = Training(
    "Pushing-v0",
    (Stage(5),),
    2400,
    "SAC",
    {**OFF_POLICY, "ent_coef": 0.02},
    env_kwargs={"contact_bonus": 0.2},
    package=PACKAGE,
    env_count=16,
)

CART_POLE = Training(
    "CartPole-v1",
    (Stage(4),),
    hyperparameters={"gamma": 0.98, "gae_lambda": 0.8, "n_epochs": 10, "learning_rate": 1e-3},
    package=None,
    logs=("monitor",),
)
STATIONARY_STARTS = replace(
    CART_POLE,
    stages=(Stage(4, {"velocity_limit": 0.05}),),
    wrappers={f"{WRAPPER_MODULE}.RandomCartVelocity": {}},
)

LOW_CHARGE = Training("Rover-v0", (Stage(1),), 16_384, "A2C", package=PACKAGE)
DEAD_UNITS = Training(
    "Rover-v0",
    (Stage(4),),
    3200,
    "QRDQN",
    {
        "train_freq": 1,
        "buffer_size": 20_000,
        "learning_starts": 500,
        "learning_rate": 1e-2,
        "target_update_interval": 400,
        "exploration_fraction": 0.3,
        "gamma": 0.9,
        "policy_kwargs": {"n_quantiles": 10},
    },
    env_kwargs={"min_charge": 0.7},
    package=PACKAGE,
    logs=("monitor",),
    env_count=16,
)

SCALED_ACTIONS = Training(
    "Incubator-v0",
    (Stage(3),),
    4000,
    "TD3",
    {**OFF_POLICY, "learning_rate": 1e-3, "action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.3))},
    wrappers={f"{WRAPPER_MODULE}.ScaleAction": {"action_scale": 4.0}},
    package=PACKAGE,
    logs=("monitor", "evaluations"),
    env_count=16,
)
NOISY_INCUBATOR = Training(
    "Incubator-v0",
    (Stage(4),),
    3200,
    "SAC",
    {**OFF_POLICY, "ent_coef": 0.05},
    env_kwargs={"noise": 0.12},
    package=PACKAGE,
    logs=("evaluations",),
    env_count=16,
)

INVERTED_SCHEDULE = replace(
    CART_POLE,
    stages=(Stage(4), *(Stage(1, learning_rate=rate) for rate in (0.02, 0.1, 0.5))),
    hyperparameters={**CART_POLE.hyperparameters, "policy_kwargs": {"activation_fn": nn.ReLU}},
)

SLOW_LEARNER = Training(
    "Incubator-v0",
    (Stage(4),),
    4096,
    hyperparameters={"learning_rate": 4e-4, "gamma": 0.95},
    env_kwargs={"noise": 0.05},
    package=PACKAGE,
    logs=("monitor",),
)
PADDED_OBSERVATIONS = replace(
    ENERGY_SHAPING, wrappers={**ENERGY_SHAPING.wrappers, f"{WRAPPER_MODULE}.PadObservation": {}}
)
