"""Training of a tree by DTPO, or of the neural baseline RPO, and saving the result as an agent."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from rlvisitor.analysis.core.arrays import DEFAULT_OBSERVATION_KEY, Array, Observation
from rlvisitor.analysis.core.errors import VisitorError, format_error, wrap_load_errors
from rlvisitor.analysis.core.formatting import format_compact, format_count, format_number
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.analysis.core.specs import AgentSpec, EnvConfig
from rlvisitor.analysis.trees.agent import TREE_KIND, flatten_features, serialise_tree
from rlvisitor.analysis.trees.tree import Tree
from rlvisitor.app.workflows.common.policy_loading import add_policy
from rlvisitor.app.workflows.common.validation import validate_options
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import record_agent_in_process
from rlvisitor.cache.repositories.training_progress import TrainingLog
from rlvisitor.cache.store import Store

if TYPE_CHECKING:
    from rlvisitor.analysis.envs.rollout_collector import BatchPolicy, RolloutCollector
    from rlvisitor.analysis.trees.evaluation import TreeEvaluation
    from rlvisitor.analysis.trees.rpo import Rpo

MAX_LEAVES = 256
MAX_FEATURE_COUNT = 512
DEFAULT_DTPO_LEAVES = 16
DEFAULT_DTPO_C_LEAVES = 32
# The default step budgets: for DTPO in an environment with a native batched implementation, for DTPO in any
# other environment, and for RPO.
BATCHED_STEP_BUDGET = 3_000_000
UNBATCHED_STEP_BUDGET = 1_500_000
RPO_STEP_BUDGET = 500_000
RECORD_OPTIONS = RecordOptions(episodes=10)
# Policies are selected on seeds from `EVALUATION_SEED`, and returns are reported on seeds from this one.
HELD_OUT_SEED = 0
BATCHED_HELD_OUT_EPISODES = 1000
UNBATCHED_HELD_OUT_EPISODES = 50


# The class name is hashed into the name of the training log.
class TreeOptions(FrozenModel):
    """The environment and the hyperparameters of a training run. None selects the default."""

    hashed_name: ClassVar[str] = "TreeOptions"

    env: str
    env_args: Any = None
    method: Literal["dtpo", "rpo"] = "dtpo"
    leaves: int | None = None
    """The maximum number of leaves."""
    bins: int | None = None
    """The number of values for each continuous action dimension. Without it, DTPO-c is used."""
    uneven: bool = False
    """Whether the bins are non-uniform, and denser near the centre."""
    faithful: bool = False
    """Whether to use the paper's algorithm and settings, instead of `CumulativeDtpo`."""
    steps: int | None = Field(None, ge=20_000, le=1_000_000_000)
    """The budget of environment steps, including evaluation."""
    seed: int = Field(0, ge=0, lt=2**31)


class CurvePoint(FrozenModel):
    """One evaluation on a learning curve."""

    steps: int
    seconds: float
    mean_return: float
    """The mean return of the latest policy."""
    best_return: float
    """The mean return of the best policy so far, on seeds that did not select it. It can decrease."""


class TrainingResult(FrozenModel):
    """The learning curve so far and, once training has ended, the saved agent."""

    curve: list[CurvePoint] = Field(repr=False)
    agent: str | None = None
    leaves: int | None = None
    """The number of leaves of the saved tree. None for RPO."""
    held_out_episodes: int | None = None
    """The number of episodes in `best_return`. None in an old log, whose returns are not held out."""

    @property
    def best_return(self) -> float:
        """The mean return of the best policy, on seeds that did not select it."""
        return self.curve[-1].best_return

    @property
    def return_text(self) -> str:
        """`best_return` and its sample, as in "a mean return of 500 on 1,000 held-out episodes"."""
        sample = (
            format_count(self.held_out_episodes, "held-out episode")
            if self.held_out_episodes
            else "the episodes that selected it"
        )
        return f"a mean return of {format_number(self.best_return)} on {sample}"

    @property
    def steps(self) -> int:
        """The number of environment steps so far, including evaluation."""
        return self.curve[-1].steps


class TrainingRun(NamedTuple):
    """The result of `run_training_loop`."""

    curve: list[CurvePoint]
    last_evaluation: Any
    error: BaseException | None
    """The exception or `KeyboardInterrupt` that ended the run, if any."""
    held_out_episodes: int


@dataclass(frozen=True)
class TreeTask:
    """An environment that is validated for tree policies."""

    spec: AgentSpec
    """The template for a tree agent in this environment."""
    step_limit: int
    reward_threshold: float | None
    trust: bool

    @classmethod
    def from_env_config(cls, config: EnvConfig, trust: bool) -> TreeTask:
        """Create the environment, and raise `VisitorError` if a tree does not support its spaces."""
        from gymnasium.spaces import Box, MultiDiscrete

        from rlvisitor.analysis.envs import registry
        from rlvisitor.analysis.envs.raw_reward_monitor import get_step_limit
        from rlvisitor.analysis.envs.rollout_collector import make_training_env
        from rlvisitor.analysis.envs.space_specs import describe_actions, describe_observations

        with wrap_load_errors(config.id):
            config, notes = registry.resolve_env_config(config, trust)
            with make_training_env(config, trust) as env:
                space = env.action_space
                if isinstance(space, MultiDiscrete) and space.start.any():
                    raise VisitorError(
                        "trees require a MultiDiscrete action space that starts at 0, "
                        f"got start={space.start.tolist()}."
                    )
                if isinstance(space, Box) and np.issubdtype(space.dtype, np.integer):
                    raise VisitorError(
                        "trees output floats, but the action space is a Box of integers. "
                        "Use a MultiDiscrete space."
                    )
                parts = describe_observations(env.observation_space, env)
                env_spec, action_spec = env.unwrapped.spec, describe_actions(space, env)
                step_limit = get_step_limit(env)
        if any(part.kind == "image" for part in parts):
            raise VisitorError(
                f"{config.id} has image observations, and a tree over single pixels "
                "would not be interpretable."
            )
        if (feature_count := sum(len(part.feature_names) for part in parts)) > MAX_FEATURE_COUNT:
            raise VisitorError(
                f"Trees support at most {MAX_FEATURE_COUNT} observation features, "
                f"but {config.id} has {feature_count:,}."
            )
        assert step_limit is not None
        spec = AgentSpec(
            kind=TREE_KIND,
            name="",
            run="",
            env=config,
            observation=parts,
            action=action_spec,
            pipeline=(config.id, *notes),
        )
        return cls(spec, step_limit, env_spec.reward_threshold if env_spec else None, trust)

    def create_collector(self, seed: int, batched: bool = True) -> RolloutCollector:
        from rlvisitor.analysis.envs.rollout_collector import RolloutCollector

        return RolloutCollector(self.spec.env, seed, self.trust, batched)

    def flatten_features(self, states: Observation) -> Array:
        return flatten_features(self.spec.observation, states)

    def build_policy(self, tree: Tree) -> BatchPolicy:
        from rlvisitor.analysis.trees.evaluation import build_tree_policy

        return build_tree_policy(tree, self.flatten_features, self.spec.action.kind == "discrete")


def validate_sizes(leaves: int | None, bins: int | None = None) -> None:
    """Raise `VisitorError` if `leaves` or `bins` is set and out of range."""
    if leaves is not None and not 2 <= leaves <= MAX_LEAVES:
        raise VisitorError(f"`leaves` must be from 2 to {MAX_LEAVES}, got {leaves}.")
    if bins is not None and bins < 2:
        raise VisitorError(f"`bins` must be >= 2, got {bins}.")


def build_task(options: TreeOptions, trust: bool) -> TreeTask:
    """Build the task for `options`, and validate them against its spaces."""
    validate_sizes(options.leaves, options.bins)
    load_options = validate_options(LoadOptions, env=options.env.strip(), env_args=options.env_args)
    task = TreeTask.from_env_config(load_options.apply_to(EnvConfig(id="")), trust)
    is_continuous = task.spec.action.kind == "continuous"
    if options.bins and not is_continuous:
        raise VisitorError(f"`bins` requires continuous actions, but those of {options.env} are discrete.")
    if options.uneven and not options.bins:
        raise VisitorError("`uneven` requires `bins`.")
    if options.method == "rpo":
        is_vector = [(part.key, part.kind) for part in task.spec.observation] == [
            (DEFAULT_OBSERVATION_KEY, "vector")
        ]
        if not (is_continuous and is_vector):
            raise VisitorError(
                "RPO requires continuous actions and a single observation vector, "
                f"which {options.env} does not have."
            )
        if options.bins or options.leaves:
            raise VisitorError(
                f"`leaves` and `bins` do not apply to RPO, got leaves={options.leaves}, bins={options.bins}."
            )
    return task


def get_method_name(task: TreeTask, options: TreeOptions) -> str:
    """Return "RPO", "DTPO" or "DTPO-c"."""
    if options.method == "rpo":
        return "RPO"
    return "DTPO-c" if task.spec.action.kind == "continuous" and not options.bins else "DTPO"


def get_step_budget(task: TreeTask, options: TreeOptions) -> int:
    """Return `options.steps`, or the default for the method and the environment."""
    if options.steps:
        return options.steps
    if options.method == "rpo":
        return RPO_STEP_BUDGET
    return BATCHED_STEP_BUDGET if task.create_collector(0).is_batched else UNBATCHED_STEP_BUDGET


def start_dtpo(task: TreeTask, options: TreeOptions, collector: RolloutCollector) -> Iterator[TreeEvaluation]:
    """Configure DTPO or DTPO-c, and return the iterator that trains up to each next evaluation."""
    from rlvisitor.analysis.trees.dtpo import DtpoConfig, train_tree
    from rlvisitor.analysis.trees.leaf_distributions import CategoricalLeaves, GaussianLeaves

    action_spec, is_gaussian = task.spec.action, get_method_name(task, options) == "DTPO-c"
    distribution = (
        GaussianLeaves.from_action_spec(action_spec, clip_samples=options.faithful)
        if is_gaussian
        else CategoricalLeaves.from_action_spec(action_spec, options.bins, non_uniform=options.uneven)
    )
    config = DtpoConfig(
        action_spec=action_spec,
        feature_count=sum(len(part.feature_names) for part in task.spec.observation),
        max_leaves=options.leaves or (DEFAULT_DTPO_C_LEAVES if is_gaussian else DEFAULT_DTPO_LEAVES),
        step_budget=get_step_budget(task, options),
        use_reference=options.faithful,
        seed=options.seed,
        step_limit=task.step_limit,
        reward_threshold=task.reward_threshold,
    )
    return train_tree(collector, task.flatten_features, distribution, config)


def build_rpo(task: TreeTask, options: TreeOptions) -> Rpo:
    from rlvisitor.analysis.envs.rollout_collector import make_training_env
    from rlvisitor.analysis.trees.rpo import Rpo

    return Rpo(partial(make_training_env, task.spec.env, task.trust), options.seed)


def run_training_loop(
    task: TreeTask, evaluations: Iterable[Any], on_evaluation: Callable[[list[CurvePoint]], bool]
) -> TrainingRun:
    """Consume `evaluations`, and build the learning curve.

    Each new best policy is evaluated again on held-out seeds. Those episodes do not affect the training, and
    count towards neither the curve's steps nor its seconds.

    After the first evaluation, an exception or `KeyboardInterrupt` is returned instead of raised, so that the
    caller can save the best policy.

    Args:
        task: The environment of the held-out episodes.
        evaluations: The iterator from `start_dtpo` or `Rpo.train`.
        on_evaluation: Called with the curve after each evaluation. Training stops if it returns False.
    """
    curve: list[CurvePoint] = []
    start_time, last_evaluation, best_return = time.perf_counter(), None, np.nan
    collector = task.create_collector(HELD_OUT_SEED)
    episode_count = BATCHED_HELD_OUT_EPISODES if collector.is_batched else UNBATCHED_HELD_OUT_EPISODES
    try:
        # The matrices are small, so more threads only add contention.
        with closing(collector), threadpool_limits(1):
            for evaluation in evaluations:
                seconds = time.perf_counter() - start_time
                if policy := evaluation.new_best_policy:
                    best_return = collector.evaluate_policy(policy, episode_count, HELD_OUT_SEED).mean()
                    start_time = time.perf_counter() - seconds
                curve.append(
                    CurvePoint(
                        steps=evaluation.steps,
                        seconds=seconds,
                        mean_return=evaluation.mean_return,
                        best_return=best_return,
                    )
                )
                # An interrupted held-out evaluation discards its policy, so the curve is of the saved one.
                last_evaluation = evaluation
                if not on_evaluation(curve):
                    break
    except (KeyboardInterrupt, Exception) as error:
        if last_evaluation is None:
            raise
        return TrainingRun(curve, last_evaluation, error, episode_count)
    return TrainingRun(curve, last_evaluation, None, episode_count)


def train_agent(
    store: Store, options: TreeOptions, progress: Progress = ignore_progress, trust: bool = False
) -> TrainingResult:
    """Train a policy, then save and record the best one, also after a stop request or `KeyboardInterrupt`.

    Raises:
        VisitorError: If `options` are invalid, or if training fails after the first evaluation. The best
            policy until the failure is saved first.
    """
    task, log = build_task(options, trust), TrainingLog(store, options)
    step_budget = get_step_budget(task, options)

    def on_evaluation(curve: list[CurvePoint]) -> bool:
        log.write(TrainingResult(curve=curve))
        progress(
            f"{format_compact(curve[-1].steps)} steps, "
            f"best return {format_number(curve[-1].best_return)} on held-out seeds",
            curve[-1].steps / step_budget,
        )
        return not log.should_stop

    with closing(task.create_collector(options.seed)) as collector:
        if options.method == "rpo":
            rpo = build_rpo(task, options)
            log.reset()
            run = run_training_loop(task, rpo.train(collector, step_budget, task.step_limit), on_evaluation)
            agent_id = _save_rpo_agent(
                store, rpo.restore_model(run.last_evaluation.best_checkpoint), task, options
            )
            leaf_count = None
        else:
            evaluations = start_dtpo(task, options, collector)
            log.reset()
            run = run_training_loop(task, evaluations, on_evaluation)
            tree, note = run.last_evaluation.best_tree, f"Trained for {run.last_evaluation.steps:,} steps"
            progress("Recording the agent", 1)
            agent_id = save_tree_agent(store, task, tree, _describe_run(task, options), note)
            leaf_count = len(tree.leaves)
    result = TrainingResult(
        curve=run.curve, agent=agent_id, leaves=leaf_count, held_out_episodes=run.held_out_episodes
    )
    log.write(result)
    if isinstance(run.error, Exception):
        raise VisitorError(
            f"Training failed ({format_error(run.error)}). The best policy so far is saved as {result.agent}."
        ) from run.error
    return result


def save_tree_agent(store: Store, task: TreeTask, tree: Tree, description: str, note: str) -> str:
    """Store and record `tree`, and return its id. `description` is for its name, `note` for its pipeline."""
    name, pipeline = f"Tree of {len(tree.leaves)} ({description})", (*task.spec.pipeline, note)
    agent_id = add_policy(
        store, task.spec, serialise_tree(tree), name=name, run=name, algorithm="tree", pipeline=pipeline
    )
    record_agent_in_process(store, agent_id, RECORD_OPTIONS, task.trust)
    return agent_id


def _describe_run(task: TreeTask, options: TreeOptions) -> str:
    """Return the settings for the agent's name, which is hashed into its id."""
    parts = [get_method_name(task, options)]
    if options.bins:
        parts.append(f"{options.bins} uneven bins" if options.uneven else f"{options.bins} bins")
    if options.faithful:
        parts.append("faithful")
    return ", ".join([*parts, f"seed {options.seed}"])


def _save_rpo_agent(store: Store, model: Any, task: TreeTask, options: TreeOptions) -> str:
    from rlvisitor.app.workflows.recording.in_process import LivePolicyOptions, record_live_policy

    load_options = LoadOptions(
        env=options.env.strip(), env_args=task.spec.env.arguments, name=f"RPO, seed {options.seed}"
    )
    [episode, *_] = record_live_policy(
        store,
        model,
        str(load_options.env),
        load_options,
        LivePolicyOptions(),
        RECORD_OPTIONS,
        ignore_progress,
    )
    return episode.agent
