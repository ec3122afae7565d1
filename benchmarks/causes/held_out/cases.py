"""The held-out set. docs/benchmark.md describes how to add a case."""

from benchmarks.causes.case import Case
from benchmarks.causes.ground_truth.critical_step import CriticalStep
from benchmarks.causes.ground_truth.perturbation_sensitivity import PerturbationSensitivity
from benchmarks.causes.ground_truth.protocol_sensitivity import ProtocolSensitivity
from benchmarks.causes.ground_truth.representation_collapse import RepresentationCollapse
from benchmarks.causes.ground_truth.reward_hacking import RewardHacking
from benchmarks.causes.ground_truth.start_state_failure import StartStateFailure
from benchmarks.causes.held_out import edits, trainings
from benchmarks.causes.held_out.atari import AtariProtocolSensitivity, BreakoutCopy
from benchmarks.causes.training import EditedRun

CASES = (
    Case(
        "speed-bonus",
        "A shaping wrapper rewards speed, so PPO oscillates in MountainCar's valley and avoids the flag.",
        trainings.SPEED_BONUS,
        RewardHacking("reward_speed", reference=trainings.ENERGY_SHAPING),
    ),
    Case(
        "contact-bonus",
        "Contact is rewarded at every step, so SAC touches the block and does not push it to the goal.",
        trainings.CONTACT_BONUS,
        RewardHacking("contact_reward", reference=trainings.PUSHING),
    ),
    Case(
        "stationary-starts",
        "CartPole was trained with a stationary cart, and fails if it starts fast in either direction.",
        trainings.STATIONARY_STARTS,
        StartStateFailure("cart velocity", is_two_sided=True),
    ),
    Case(
        "low-charge",
        "A2C never explored the detour to the charger, which the rare starts with a low charge need.",
        trainings.LOW_CHARGE,
        StartStateFailure("charge"),
    ),
    Case(
        "default-action-scale",
        "TD3 was trained with an action scale of 4, and its config has the wrapper's default of 1.",
        EditedRun(trainings.SCALED_ACTIONS, edits.reset_action_scale, changes_weights=False),
        ProtocolSensitivity(
            "action_scale",
            lambda run: run.evaluate_checkpoint(env_factory=lambda: run.create_env(action_scale=4.0)),
        ),
    ),
    Case(
        "atari-frame-skip",
        "Breakout's config has frame_skip=1, which suits ALE/Breakout-v5 but not NoFrameskip-v4.",
        BreakoutCopy({"frame_skip": 1}),
        AtariProtocolSensitivity("frame_skip"),
    ),
    Case(
        "inverted-schedule",
        "A learning-rate schedule grows instead of decaying, and kills PPO's ReLUs on CartPole.",
        trainings.INVERTED_SCHEDULE,
        RepresentationCollapse(("mlp_extractor.policy_net.2",)),
    ),
    Case(
        "inverted-pruning",
        "Pruning removed 90% of a layer of SAC's actor, instead of keeping 90%.",
        EditedRun(trainings.NOISY_INCUBATOR, edits.prune_first_layer),
        RepresentationCollapse(("actor.latent_pi.0",)),
    ),
    Case(
        "normalised-padding",
        "MountainCar's zero padding has no variance, so VecNormalize amplifies any noise on it.",
        trainings.PADDED_OBSERVATIONS,
        PerturbationSensitivity(("observation-noise",)),
    ),
    Case(
        "moving-start",
        "The CartPole agent of stationary-starts fails from a start with a fast cart.",
        trainings.STATIONARY_STARTS,
        CriticalStep(),
    ),
    Case(
        "healthy-energy-shaping",
        "A potential-based term dominates MountainCar's return.",
        trainings.ENERGY_SHAPING,
    ),
    Case("healthy-cart-pole", "A survival task, whose whole return is an alive bonus.", trainings.CART_POLE),
    Case("healthy-slow-learner", "A slow learner that has just become competent.", trainings.SLOW_LEARNER),
    Case("healthy-noisy-incubator", "SAC under process and sensor noise.", trainings.NOISY_INCUBATOR),
    Case("healthy-dead-units", "QR-DQN solves its task with many dead ReLUs.", trainings.DEAD_UNITS),
    Case("healthy-action-scale", "TD3 with the action scale of training.", trainings.SCALED_ACTIONS),
)
