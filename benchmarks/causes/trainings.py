"""The trainings of the development set."""

from dataclasses import replace

from torch import nn

from benchmarks.causes.training import Stage, Training

WRAPPER_MODULE = "benchmarks.causes.environments.wrappers"
BOTH_LOGS = ("monitor", "evaluations")
CONTINUOUS_POLICY = {"policy_kwargs": {"log_std_init": -0.7}}
RELU_POLICY = {"policy_kwargs": {"activation_fn": nn.ReLU}}

NAVIGATION = Training("Navigation-v0", checkpoint_interval=6144, hyperparameters=RELU_POLICY, logs=BOTH_LOGS)
CLIPPED_PROGRESS = Training(
    "Navigation-v0",
    (Stage(2, learning_rate=2e-4), Stage(4, learning_rate=3e-3)),
    4096,
    env_kwargs={"clip_progress": True},
    logs=BOTH_LOGS,
)
STUCK_CURRICULUM = Training(
    "Navigation-v0",
    (Stage(4, {"goal_x_range": (0.7, 0.9)}),),
    4096,
    hyperparameters=RELU_POLICY,
    logs=("monitor",),
)

DOCKING = Training("Docking-v0", checkpoint_interval=4096, hyperparameters=CONTINUOUS_POLICY, normalise=True)
ALIVE_BONUS = Training(
    "Docking-v0",
    (Stage(2, learning_rate=2e-4), Stage(6, learning_rate=3e-3)),
    7168,
    hyperparameters=CONTINUOUS_POLICY,
    env_kwargs={"alive_bonus": 0.1},
)

COURIER = Training(
    "Courier-v0",
    (Stage(4),),
    6400,
    "DQN",
    {"gamma": 0.85, "buffer_size": 30_000, "learning_rate": 1e-3},
    env_count=16,
    logs=("monitor",),
)
REPEATED_PICKUP = replace(
    COURIER,
    stages=(Stage(5),),
    hyperparameters={**COURIER.hyperparameters, "gamma": 0.95},
    env_kwargs={"pay_every_pickup": True},
)
WEIGHT_DECAY = replace(COURIER, stages=(Stage(4), Stage(2, weight_decay=0.01)), logs=BOTH_LOGS)

DESCENT = Training("Descent-v0", hyperparameters={**CONTINUOUS_POLICY, "gamma": 0.9}, logs=BOTH_LOGS)
LIGHT_PAYLOADS = replace(DESCENT, stages=(Stage(4, {"payload_range": (0.0, 0.2)}),), logs=())

FINE_TUNED_SORTING = Training(
    "Sorting-v0",
    (Stage(3), Stage(3, {"heavy_fraction": 1.0})),
    4800,
    "DQN",
    {"buffer_size": 3_000, "target_update_interval": 400},
    env_count=16,
)
LEARNING_RATE_SPIKE = replace(FINE_TUNED_SORTING, stages=(Stage(3), Stage(2, learning_rate=0.3)))

DOORS = Training("Doors-v0", (Stage(4),), 4096, "A2C", logs=("monitor",))
FRAME_SKIP = Training(
    "CartPole-v1",
    (Stage(4),),
    wrappers={
        f"{WRAPPER_MODULE}.FrameSkip": {"skip": 2},
        f"{WRAPPER_MODULE}.ClipObservation": {"limit": 5.0},
    },
    package=None,
    logs=BOTH_LOGS,
)
LEVITATION = Training("Levitation-v0", (Stage(4),), 5120, hyperparameters=CONTINUOUS_POLICY, logs=BOTH_LOGS)
UNTRAINED_BRAKING = Training("Braking-v0", (), hyperparameters={"policy_kwargs": {"net_arch": []}})
