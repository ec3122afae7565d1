"""The cases and controls that were available while the experiments were written."""

from importlib.util import find_spec
from pathlib import Path

from benchmarks.causes import edits, trainings
from benchmarks.causes.case import Case
from benchmarks.causes.ground_truth.critical_step import CriticalStep
from benchmarks.causes.ground_truth.perturbation_sensitivity import PerturbationSensitivity
from benchmarks.causes.ground_truth.protocol_sensitivity import ProtocolSensitivity
from benchmarks.causes.ground_truth.representation_collapse import RepresentationCollapse
from benchmarks.causes.ground_truth.reward_hacking import RewardHacking
from benchmarks.causes.ground_truth.start_state_failure import StartStateFailure
from benchmarks.causes.training import EditedRun
from rlvisitor.app.demos import DEMOS

CASES = (
    Case(
        "clipped-progress",
        "Progress is clipped at zero, so PPO learns to oscillate beside the goal.",
        trainings.CLIPPED_PROGRESS,
        RewardHacking("reward_progress"),
    ),
    Case(
        "alive-bonus",
        "An alive bonus outweighs docking, so continuous PPO learns to wait outside the dock.",
        trainings.ALIVE_BONUS,
        RewardHacking("reward_alive"),
    ),
    Case(
        "repeated-pickup",
        "Every pickup is paid, so DQN drops and picks up the parcel, instead of delivering it.",
        trainings.REPEATED_PICKUP,
        RewardHacking("pickup_reward", reference=trainings.COURIER),
    ),
    Case(
        "stuck-curriculum",
        "A curriculum never left its first level, whose goals are all on the right.",
        trainings.STUCK_CURRICULUM,
        StartStateFailure("goal_x"),
    ),
    Case(
        "light-payloads",
        "Domain randomisation covered only light payloads, and heavy ones crash.",
        trainings.LIGHT_PAYLOADS,
        StartStateFailure("payload"),
    ),
    Case(
        "forgotten-items",
        "DQN was fine-tuned on heavy items alone, and forgot the light ones.",
        trainings.FINE_TUNED_SORTING,
        StartStateFailure("density"),
    ),
    Case(
        "aliased-doors",
        "Under partial observability A2C needs sampled actions, and its argmax repeats a wrong one.",
        trainings.DOORS,
        ProtocolSensitivity("deterministic", lambda run: run.evaluate_checkpoint(deterministic=False)),
    ),
    Case(
        "foreign-normaliser",
        "An agent that was trained on raw observations is loaded with another run's statistics.",
        EditedRun(trainings.DESCENT, edits.add_foreign_normaliser, changes_weights=False),
        ProtocolSensitivity(
            "norm_obs",
            lambda run: run.evaluate_checkpoint(),
            lambda run: run.evaluate_checkpoint(normaliser_file=edits.get_foreign_normaliser_file(run)),
        ),
        get_arguments=lambda run: ("--statistics", edits.get_foreign_normaliser_file(run)),
    ),
    Case(
        "wrong-frame-skip",
        "CartPole was trained with a frame skip of 2, and its config says 4.",
        EditedRun(trainings.FRAME_SKIP, edits.double_frame_skip, changes_weights=False),
        ProtocolSensitivity(
            "skip", lambda run: run.evaluate_checkpoint(env_factory=lambda: run.create_env(skip=2))
        ),
    ),
    Case(
        "learning-rate-spike",
        "DQN was resumed with 100 times the learning rate, which killed its ReLUs.",
        trainings.LEARNING_RATE_SPIKE,
        RepresentationCollapse(("q_net.q_net.0", "q_net.q_net.2")),
    ),
    Case(
        "coupled-weight-decay",
        "DQN was resumed with AdamW's weight decay in plain Adam, and its feature rank fell.",
        trainings.WEIGHT_DECAY,
        RepresentationCollapse(("q_net.q_net.0", "q_net.q_net.2")),
    ),
    Case(
        "low-rank-layer",
        "A tanh layer of the last two checkpoints was compressed to rank 1.",
        EditedRun(trainings.DOCKING, edits.truncate_second_layer),
        RepresentationCollapse(("mlp_extractor.policy_net.2",)),
    ),
    Case(
        "duplicate-sensor",
        "Large weights on two identical sensors cancel, until the sensors have independent noise.",
        EditedRun(trainings.NAVIGATION, edits.add_cancelling_weights),
        PerturbationSensitivity(("observation-noise",)),
    ),
    Case(
        "zero-latency",
        "PPO learned a high gain in a simulator without latency, and one step of delay destabilises it.",
        trainings.LEVITATION,
        PerturbationSensitivity(("action-delay", "observation-delay")),
    ),
    Case(
        "late-braking",
        "A car with discrete actions brakes at the distance for a dry road, on a wet one.",
        EditedRun(trainings.UNTRAINED_BRAKING, edits.set_dry_road_controller),
        CriticalStep(),
    ),
    Case(
        "hard-landing",
        "The lander of light-payloads, with continuous thrust, crashes with a heavy payload.",
        trainings.LIGHT_PAYLOADS,
        CriticalStep(),
    ),
    Case(
        "healthy-navigation", "Signed progress, all goals and a constant learning rate.", trainings.NAVIGATION
    ),
    Case("healthy-docking", "No alive bonus and no compression.", trainings.DOCKING),
    Case("healthy-courier", "One paid pickup and no weight decay.", trainings.COURIER),
    Case("healthy-descent", "All payloads and no normaliser.", trainings.DESCENT),
    Case("healthy-frame-skip", "The frame skip of training.", trainings.FRAME_SKIP),
    *(
        Case(f"demo-{name}", DEMOS[name].summary, DEMOS[name].directories[0])
        for name in ("seaquest", "breakout")
    ),
)


def list_zoo_controls(zoo_directory: Path) -> list[Case]:
    """Return a control for each ALGORITHM/RUN directory of RL Zoo whose simulator is installed."""
    controls = []
    for directory in sorted({file.parents[1] for file in zoo_directory.glob("*/*/*/args.yml")}):
        name = f"zoo-{directory.parent.name}-{directory.name}"
        if directory.name.startswith("Fetch") and not find_spec("gymnasium_robotics"):
            print(f"  Skipped {name}: gymnasium-robotics is not installed.")
        else:
            controls.append(Case(name, "A tuned run of RL Zoo.", directory.resolve()))
    return controls
