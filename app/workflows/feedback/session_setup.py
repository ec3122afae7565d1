"""The options of a feedback session, their validation, and the creation of a session."""

import re
from itertools import count, islice
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from rlvisitor.analysis.agents.loaders import (
    NETWORK_KINDS,
    can_create_env,
    get_env_remedy,
    get_policy_remedy,
    has_policy,
)
from rlvisitor.analysis.core.arrays import Array, add_batch_axis
from rlvisitor.analysis.core.catalog import AgentEntry, Catalog
from rlvisitor.analysis.core.errors import VisitorError, validate_name, wrap_load_errors
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.core.specs import AgentSpec, EnvConfig
from rlvisitor.analysis.envs.builtin_ids import GRIDWORLD_ENV_ID
from rlvisitor.analysis.feedback.methods import METHODS
from rlvisitor.app.workflows.common.agent_compatibility import get_compatibility_error
from rlvisitor.app.workflows.common.policy_loading import load_cached_network, load_cached_normaliser
from rlvisitor.cache.repositories.feedback_sessions import FeedbackSessionRepository, FeedbackSessionSpec
from rlvisitor.cache.store import Store

if TYPE_CHECKING:
    from rlvisitor.analysis.envs.simulator import Simulator
    from rlvisitor.analysis.feedback.agent import FeatureExtractor

FEEDBACK_KIND = "taught"
SHORTEST_PATH = "shortest-path"
"""The value of `trainer` that selects the gridworld's built-in oracle."""
MAX_FEATURE_COUNT = 4096
FEATURE_SAMPLE_STEPS = 1000
# The step limit for an environment without one, in which an untrained policy may never terminate.
VECTOR_STEP_CAP = 1000
# Far from the seeds that recordings use.
FIRST_SEED = 2**30


def _validate_method(name: str) -> str:
    validate_name(name.lower(), METHODS, "method")
    return name.lower()


class FeedbackSessionOptions(FrozenModel):
    """The environment, method and trainer of a feedback session."""

    env: str = ""
    """The environment id. Defaults to that of `start`, or else that of `trainer`."""
    method: Annotated[str, AfterValidator(_validate_method)] = "tamer"
    start: str | None = None
    """The id of the base agent, a frozen copy of which provides the initial policy."""
    trainer: str | None = None
    """The id of the agent that is the simulated trainer's oracle, `SHORTEST_PATH`, or None for a human."""
    delay: int = Field(2, ge=0, le=100)
    """The simulated trainer's feedback delay, in steps."""
    frequency: float = Field(0.5, gt=0, le=1)
    """The probability that the simulated trainer gives feedback on a step."""
    errors: float = Field(0, ge=0, le=1)
    """The probability that the simulated trainer's feedback has the wrong sign."""
    invert: bool = False
    """Whether the sign of all simulated feedback is flipped."""
    ignore_delay: bool = False
    """Whether simulated feedback is credited to the latest step, regardless of `delay`."""
    earliest: float = Field(0.2, ge=0, le=10)
    """The minimum feedback delay of a human trainer, in seconds."""
    latest: float = Field(0.8, le=10)
    """The maximum feedback delay of a human trainer, in seconds."""
    rate: float | None = Field(None, gt=0, le=1)
    """The learning rate α. Defaults to the method's."""
    influence: float | None = Field(None, ge=0, le=1e6)
    """The initial influence β of Ĥ on SARSA(λ). Defaults to the method's."""
    seed: int = Field(0, ge=0, lt=2**31)

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.latest <= self.earliest:
            raise VisitorError(
                f"The credit window requires `latest` > `earliest`, got earliest={self.earliest:g}, "
                f"latest={self.latest:g}."
            )
        if self.influence is not None and METHODS[self.method].influence is None:
            raise VisitorError(
                f"`influence` does not apply to the method {self.method!r}, got influence={self.influence:g}."
            )
        return self


def get_action_space_error(env_id: str, action_spec: ActionSpec) -> str | None:
    """Return why feedback cannot be learnt on `action_spec`, or None if it is discrete."""
    if action_spec.kind == "discrete":
        return None
    kind = "missing" if action_spec.kind == "none" else action_spec.kind
    return f"Learning from feedback requires discrete actions, but those of {env_id} are {kind}."


def get_feedback_error(agent: AgentEntry, as_trainer: bool = False) -> str | None:
    """Return why `agent` cannot be a base agent (or a trainer, if `as_trainer`), or None if it can."""
    spec, remedy = agent.spec, ""
    if not has_policy(spec):
        reason, remedy = "the workspace stores its episodes, but not its policy", get_policy_remedy(spec)
    elif not as_trainer and spec.kind not in NETWORK_KINDS:
        reason = "its policy is not a neural network. It can be the trainer"
    elif not can_create_env(spec):
        reason, remedy = "the workspace cannot rebuild its environment", get_env_remedy(spec)
    elif spec.uses_action_masks:
        reason = "it uses action masks"
    else:
        return get_action_space_error(spec.env.id, spec.action)
    return (
        f"{agent.title} cannot {'be the trainer' if as_trainer else 'learn from feedback'}: {reason}.{remedy}"
    )


def derive_agent_spec(base_spec: AgentSpec, algorithm: str, note: str) -> AgentSpec:
    """Return `base_spec` for a feedback agent, without training metadata and with a pipeline `note`."""
    cleared_fields = {"logged": None, "curve": None, "critic": None, "training_step": None, "source": ""}
    new_fields = {"kind": FEEDBACK_KIND, "algorithm": algorithm, "pipeline": (*base_spec.pipeline, note)}
    return base_spec.model_copy(update=cleared_fields | new_fields)


def get_next_title(store: Store, prefix: str) -> str:
    """Return "`prefix` N" for the next number N that no session or feedback agent uses.

    Agents outlive their session, and two with the same title would be taken for checkpoints of one run.
    """
    titles = [spec.title for spec in FeedbackSessionRepository(store).list_specs()]
    titles += [
        agent.stored_spec.run for agent in store.load_catalog().agents if agent.spec.kind == FEEDBACK_KIND
    ]
    matches = (re.match(rf"{prefix} (\d+)", title) for title in titles)
    return f"{prefix} {1 + max((int(match[1]) for match in matches if match), default=0)}"


def create_session(
    store: Store, options: FeedbackSessionOptions, render_frames: bool, author: str = "", trust: bool = False
) -> str:
    """Validate `options` against the environment, store a new session, and return its id.

    Raises:
        VisitorError: If the environment or an agent does not support learning from feedback, or if
            `render_frames` is True and the environment cannot be rendered.
    """
    from rlvisitor.analysis.envs.renderer import FrameRenderer
    from rlvisitor.analysis.envs.simulator import Simulator
    from rlvisitor.analysis.envs.space_specs import describe_actions

    catalog = store.load_catalog()
    base_agent = catalog.get_agent(options.start) if options.start else None
    env = resolve_session_env(store, options, trust)
    with wrap_load_errors(env.id):
        normaliser = load_cached_normaliser(store, base_agent.id) if base_agent else None
        simulator = Simulator.from_config(env, normaliser, trust, render_frames)
    with simulator:
        action_spec = describe_actions(simulator.env.action_space, simulator.env)
        if message := get_action_space_error(env.id, action_spec):
            raise VisitorError(message)
        untrained_spec = AgentSpec(
            kind=FEEDBACK_KIND,
            name="",
            run="",
            env=env,
            observation=simulator.preprocessor.parts,
            action=action_spec,
            pipeline=(*simulator.pipeline,),
        )
        if untrained_spec.has_image_observations and not base_agent:
            raise VisitorError(
                f"{env.id} has image observations, which require the frozen features of a network. "
                "Set `start` to an agent of this environment."
            )
        simulator.reset(0)
        renderer = FrameRenderer(simulator.env, render_frames)
        if renderer.render_frame() is None and render_frames:
            raise VisitorError(
                f"{env.id} cannot be rendered, which the Teach page requires. {renderer.no_frames_reason}"
            )
        method = METHODS[options.method]
        note = f"Trained by {method.title}, with {_describe_trainer(catalog, options)}"
        if base_agent:
            note += f", from {base_agent.title}"
        agent_spec = derive_agent_spec(base_agent.spec if base_agent else untrained_spec, method.title, note)
        extractor = build_feature_extractor(store, agent_spec, options, trust)
        feature_parameters = _fit_feature_parameters(extractor, simulator, options.seed)
    tags = [method.title.rpartition(": ")[2]]
    if options.invert or options.trainer:
        tags.append("inverted" if options.invert else "simulated")
    title = f"{get_next_title(store, 'Lesson')} ({', '.join(tags)})"
    spec = FeedbackSessionSpec(title=title, author=author, options=options.model_dump(), agent=agent_spec)
    FeedbackSessionRepository(store).add(spec, feature_parameters)
    return spec.id


def build_feature_extractor(
    store: Store, spec: AgentSpec, options: FeedbackSessionOptions, trust: bool
) -> FeatureExtractor:
    """Build the feature extractor for `spec`, loading the base agent `options.start` if there is one."""
    from rlvisitor.analysis.feedback.agent import FeatureExtractor

    return FeatureExtractor(spec, load_cached_network(store, options.start, trust) if options.start else None)


def resolve_session_env(store: Store, options: FeedbackSessionOptions, trust: bool) -> EnvConfig:
    """Return a session's environment, and validate that its base agent and trainer are compatible with it.

    If either agent is given, its config is used, so that it receives the observations it was trained on.
    """
    from rlvisitor.analysis.envs.registry import resolve_env_config

    trainer_id = None if options.trainer == SHORTEST_PATH else options.trainer
    roles = [
        (store.load_catalog().get_agent(agent_id), as_trainer)
        for agent_id, as_trainer in ((options.start, False), (trainer_id, True))
        if agent_id
    ]
    agents = [agent for agent, _ in roles]
    if not (env_id := options.env.strip() or (agents[0].spec.env.id if agents else "")):
        raise VisitorError(f"`env` is required, such as {GRIDWORLD_ENV_ID} or MountainCar-v0.")
    if agents and env_id == agents[0].spec.env.id:
        # The id of a custom environment is only its name.
        env = agents[0].spec.env
    else:
        with wrap_load_errors(env_id):
            env = resolve_env_config(EnvConfig(id=env_id), trust)[0]
    for agent, as_trainer in roles:
        if message := get_feedback_error(agent, as_trainer):
            raise VisitorError(message)
        if agent.spec.env.id != env.id:
            raise VisitorError(f"{agent.title} is an agent of {agent.spec.env.id}, but `env` is {env.id}.")
    if options.trainer == SHORTEST_PATH and env.id != GRIDWORLD_ENV_ID:
        raise VisitorError(
            f"The trainer {SHORTEST_PATH!r} is available only in {GRIDWORLD_ENV_ID}, got {env.id}. "
            "Set `trainer` to an agent."
        )
    if len(agents) > 1 and (message := get_compatibility_error(store, *agents)):
        raise VisitorError(message)
    return agents[0].spec.env if agents else env


def _describe_trainer(catalog: Catalog, options: FeedbackSessionOptions) -> str:
    if options.trainer is None:
        return "human feedback"
    oracle = (
        "the shortest path" if options.trainer == SHORTEST_PATH else catalog.get_agent(options.trainer).title
    )
    return f"{'inverted feedback' if options.invert else 'feedback'} simulated from {oracle}"


def _fit_feature_parameters(extractor: FeatureExtractor, simulator: Simulator, seed: int) -> dict[str, Array]:
    """Fit Fourier features to states that an `ExplorationPolicy` visits. Tabular states need none."""
    import torch

    from rlvisitor.analysis.agents.network import to_tensors
    from rlvisitor.analysis.envs.rollout import iter_time_steps
    from rlvisitor.analysis.feedback.features import fit_fourier_features
    from rlvisitor.analysis.feedback.simulated_trainer import ExplorationPolicy

    if extractor.table_size:
        return {}
    policy = ExplorationPolicy(extractor.spec.action, extractor.base_agent, seed)
    time_steps = (
        time_step
        for episode_seed in count(FIRST_SEED)
        for time_step in iter_time_steps(policy, simulator, None, seed=episode_seed, greedy=True)
    )
    states: list[Array] = []
    with torch.inference_mode():
        for time_step in islice(time_steps, FEATURE_SAMPLE_STEPS):
            states.append(extractor(to_tensors(add_batch_axis(time_step.observation))).features.numpy())
            if states[0].size > MAX_FEATURE_COUNT:
                raise VisitorError(
                    f"Learning from feedback supports at most {MAX_FEATURE_COUNT:,} features per state, "
                    f"got {states[0].size:,}."
                )
    return fit_fourier_features(np.vstack(states), seed)
