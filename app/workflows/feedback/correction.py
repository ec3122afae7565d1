"""Correction of a stored agent: feedback on its recorded steps trains a copy of it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from rlvisitor.analysis.annotation.label_masks import convert_mask_to_spans
from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.columns import FINDING
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count, format_percent
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.labels import Span, Spans
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.analysis.core.selection import SelectionQuery
from rlvisitor.analysis.embedding.activations import compute_episode_activations
from rlvisitor.app.url_state import ExploreState, extract_query_string
from rlvisitor.app.workflows.common.policy_loading import (
    add_policy,
    compute_episode_start_mask,
    load_cached_network,
)
from rlvisitor.app.workflows.explore.embedded_steps import EmbeddedSteps
from rlvisitor.app.workflows.explore.workspace_cache import WorkspaceCache
from rlvisitor.app.workflows.feedback.session_setup import (
    derive_agent_spec,
    get_feedback_error,
    get_next_title,
)
from rlvisitor.app.workflows.feedback.simulated_training import record_paired_episodes
from rlvisitor.cache.io.ids import is_valid_id, split_episode_id
from rlvisitor.cache.repositories.feedback_sessions import (
    FeedbackEvent,
    FeedbackSessionRepository,
    FeedbackSessionSpec,
    PolicySavedEvent,
    StepCredit,
    generate_session_id,
)
from rlvisitor.cache.repositories.results import ResultRepository
from rlvisitor.cache.store import Store

if TYPE_CHECKING:
    from rlvisitor.analysis.feedback.agent import FeatureExtractor

MAX_RATED_STEPS = 2000
MAX_UNRATED_STEPS = 12_000
MAX_UNRATED_EPISODES = 40
# Every n-th unrated step is held out of the fit, to measure the correction's side effects.
HOLDOUT_INTERVAL = 10

StepsByEpisode = dict[str, Array]
"""Step indices by episode id."""


class CorrectionOptions(FrozenModel):
    """The agent to correct, and the feedback on its steps."""

    agent: str
    steps: dict[str, Spans]
    feedback: Literal["bad", "good"] = "bad"
    instead: str | None = None
    """The name of the action that the agent should have taken."""
    author: str = ""
    lesson: str = Field(default_factory=generate_session_id, pattern=r"^lesson-[a-z0-9]{1,40}$")
    """The id of the feedback session that will store the feedback."""


class CorrectionResult(FrozenModel):
    """The corrected copy of an agent, and how its deterministic actions changed."""

    agent: str
    """The id of the copy."""
    original: str
    lesson: str
    """The id of the feedback session that stores the feedback."""
    steps: int
    """The number of rated steps."""
    obeyed: float
    """The fraction of the rated steps at which the copy's action follows the feedback."""
    changed_elsewhere: float | None
    """The fraction of held-out unrated steps at which the action changed, or None if there are none."""

    @property
    def summary(self) -> str:
        step_count = format_count(self.steps, "step")
        text = f"The copy follows the feedback in {format_percent(self.obeyed)} of the {step_count}"
        if self.changed_elsewhere is None:
            return f"{text}."
        return f"{text}, and changes its action in {self.changed_elsewhere:.1%} of held-out steps."


def get_selected_spans(embedded_steps: EmbeddedSteps, query: SelectionQuery) -> dict[str, tuple[Span, ...]]:
    """Return the selected spans by episode id, or none if `query` names an unknown label or finding."""
    # `select` ignores an unknown label or finding, so the rest of the selection would be corrected.
    tokens = (token for token in query.focus if token.startswith(("label:", f"{FINDING}:")))
    if not all(map(embedded_steps.table.find_category, tokens)):
        return {}
    mask = embedded_steps.select(query).highlighted
    return {} if mask is None else convert_mask_to_spans(embedded_steps.table, mask)


def resolve_spans(
    workspace_cache: WorkspaceCache, agent_id: str, label: str | None, finding: str | None, link: str
) -> dict[str, tuple[Span, ...]]:
    """Return the spans that an Explore `link`, a `label` and a `finding` select in an agent's environment."""
    state = ExploreState.parse(extract_query_string(link))
    env_key = workspace_cache.get_catalog().get_agent_environment(agent_id).key
    embedded_steps = workspace_cache.get_embedded_steps(workspace_cache.get_environment(env_key), state.map)
    embedded_steps.validate_query(state.query)
    tokens = (f"{key}:{name}" for key, name in (("label", label), (FINDING, finding)) if name)
    return get_selected_spans(embedded_steps, replace(state.query, focus=(*state.focus, *tokens)))


def count_steps_by_agent(spans_by_episode: Mapping[str, Sequence[Span]]) -> Counter[str]:
    """Return the number of steps in the spans by agent id, omitting agents with none."""
    counts: Counter[str] = Counter()
    for episode_id, spans in spans_by_episode.items():
        counts[split_episode_id(episode_id)[0]] += sum(end - start for start, end in spans)
    return +counts


def get_agent_steps(agent: AgentEntry, spans_by_episode: Mapping[str, Sequence[Span]]) -> StepsByEpisode:
    """Return the step indices of the spans that are in episodes of `agent`.

    Raises:
        VisitorError: If there are none, or a span is in an unknown episode or extends past its end.
    """
    if not count_steps_by_agent(spans_by_episode):
        raise VisitorError(
            "The selection contains no steps. `rlvisitor labels` and `findings` list the valid names."
        )
    lengths = {info.id: info.length for info in agent.episodes}
    steps = {}
    for episode_id, spans in spans_by_episode.items():
        if spans and split_episode_id(episode_id)[0] == agent.id:
            if episode_id not in lengths:
                raise VisitorError(f"The workspace has no episode {episode_id!r}.")
            if (end := spans[-1][1]) > lengths[episode_id]:
                length = format_count(lengths[episode_id], "step")
                raise VisitorError(f"A span ends at step {end:,}, but {episode_id} has only {length}.")
            steps[episode_id] = np.concatenate([np.arange(*span) for span in spans])
    if not steps:
        raise VisitorError(f"None of the selected steps is in an episode of {agent.title}.")
    return steps


def subsample_steps(steps: StepsByEpisode, max_count: int) -> StepsByEpisode:
    """Return at most `max_count` of `steps`. They are random, since a fixed stride can alias with a loop."""
    sizes = [len(indices) for indices in steps.values()]
    masks = np.split(np.random.default_rng(0).permutation(sum(sizes)) < max_count, np.cumsum(sizes)[:-1])
    return {
        episode_id: indices[mask]
        for (episode_id, indices), mask in zip(steps.items(), masks, strict=True)
        if mask.any()
    }


def correct_agent(
    store: Store, options: CorrectionOptions, progress: Progress = ignore_progress, trust: bool = False
) -> CorrectionResult:
    """Fit a corrected copy of an agent, store it with its feedback, and record it on the original's seeds."""
    original = store.load_catalog().get_agent(options.agent)
    _validate_correction(store, original, options)
    action_spec = original.spec.action
    feedback_value = 1 if options.feedback == "good" else -1
    preferred_action = action_spec.get_output_index(options.instead) if options.instead else None
    rated_steps, unrated_steps = _sample_steps(original, options.steps)

    from rlvisitor.analysis.feedback.agent import FeatureExtractor, FeedbackAgentConfig, serialise_agent
    from rlvisitor.analysis.feedback.correction import (
        build_targets,
        fit_correction,
        predict_corrected_actions,
    )

    progress("Reading the steps", 0.0)
    extractor = FeatureExtractor(original.spec, load_cached_network(store, original.id, trust))
    rows = [*_extract_rows(store, extractor, rated_steps), *_extract_rows(store, extractor, unrated_steps)]
    states, priors = np.hsplit(np.vstack(rows), [-len(action_spec.names)])
    actions = np.concatenate(
        [
            store.open_episode(episode_id).read_actions(steps).ravel()
            for episode_id, steps in rated_steps.items()
        ]
    )
    actions = actions.astype(int) - action_spec.start
    rated_count = len(actions)
    holdout_indices = np.arange(rated_count, len(states))[::HOLDOUT_INTERVAL]

    progress("Correcting a copy", 0.5)
    targets = build_targets(actions, len(action_spec.names), feedback_value, preferred_action)
    anchor_states = np.delete(states, np.r_[:rated_count, holdout_indices], axis=0)
    feature_parameters, head_weights = fit_correction(
        states[:rated_count], targets, anchor_states, tabular=bool(extractor.table_size)
    )
    new_actions = predict_corrected_actions(feature_parameters, head_weights, states, priors)
    if preferred_action is None:
        follows_feedback = (new_actions[:rated_count] == actions) == (feedback_value > 0)
    else:
        follows_feedback = new_actions[:rated_count] == preferred_action
    has_changed = new_actions[holdout_indices] != priors[holdout_indices].argmax(axis=1)

    title = f"{get_next_title(store, 'Correction')} of {original.title}"
    note = f"{format_count(rated_count, 'step')} of {original.id} rated {options.feedback}"
    if preferred_action is not None:
        note += f", {action_spec.names[preferred_action]} instead"
    config = FeedbackAgentConfig(base=original.spec.kind)
    files = serialise_agent(config, feature_parameters, head_weights, store.read_agent_files(original.id))
    agent_spec = derive_agent_spec(original.spec, "TAMER", note)
    agent_id = add_policy(store, agent_spec, files, run=title, name=title)
    session_spec = FeedbackSessionSpec(
        id=options.lesson,
        title=title,
        author=options.author,
        is_online=False,
        options=options.model_dump(mode="json"),
        agent=agent_spec,
    )
    events = _build_feedback_events(options, rated_steps, actions, preferred_action)
    FeedbackSessionRepository(store).add(session_spec, {}, [*events, PolicySavedEvent(agent=agent_id)])
    rated_step_counts = {episode_id: len(steps) for episode_id, steps in rated_steps.items()}
    record_paired_episodes(store, agent_id, original.id, rated_step_counts, progress, trust)
    result = CorrectionResult(
        agent=agent_id,
        original=original.id,
        lesson=session_spec.id,
        steps=rated_count,
        obeyed=follows_feedback.mean(),
        changed_elsewhere=has_changed.mean() if len(has_changed) else None,
    )
    ResultRepository.for_corrections(store).write_record(f"{session_spec.id}.json", result)
    return result


def load_correction_result(store: Store, session_id: str) -> CorrectionResult | None:
    """Return the result of the correction with `session_id`, or None if there is none."""
    if not is_valid_id(session_id):
        return None
    return ResultRepository.for_corrections(store).read_record(f"{session_id}.json", CorrectionResult)


def _validate_correction(store: Store, original: AgentEntry, options: CorrectionOptions) -> None:
    if message := get_feedback_error(original):
        raise VisitorError(message)
    if FeedbackSessionRepository(store).exists(options.lesson):
        raise VisitorError(f"The workspace already has a feedback session {options.lesson!r}.")
    if options.instead and options.feedback == "good":
        raise VisitorError(
            f"`instead` requires feedback='bad', got instead={options.instead!r}, feedback='good'."
        )


def _sample_steps(
    agent: AgentEntry, spans_by_episode: Mapping[str, Sequence[Span]]
) -> tuple[StepsByEpisode, StepsByEpisode]:
    """Return a sample of the agent's steps inside the spans, and a sample of those outside."""
    selected_steps = get_agent_steps(agent, spans_by_episode)
    # Episodes with rated steps come first, since their other steps are the most likely to be affected.
    episodes = sorted(agent.episodes, key=lambda info: info.id not in selected_steps)[:MAX_UNRATED_EPISODES]
    other_steps = {
        info.id: np.setdiff1d(np.arange(info.length), selected_steps.get(info.id, ())) for info in episodes
    }
    return subsample_steps(selected_steps, MAX_RATED_STEPS), subsample_steps(other_steps, MAX_UNRATED_STEPS)


def _extract_rows(store: Store, extractor: FeatureExtractor, steps: StepsByEpisode) -> list[Array]:
    """Return a matrix for each episode. A step's row holds its features, then the prior of each action."""
    import torch

    from rlvisitor.analysis.agents.network import to_tensors

    def encode_batch(observations: Observation, hidden_state: object) -> tuple[Array, object]:
        with torch.inference_mode():
            batch = extractor(to_tensors(observations), hidden_state)
        assert batch.base_output
        return np.hstack([batch.features.numpy(), batch.prior.numpy()]), batch.base_output.hidden_state

    return [
        compute_episode_activations(
            encode_batch,
            compute_episode_start_mask(extractor.spec, episode),
            episode.read_observations,
            steps[episode.info.id],
        )
        for episode in map(store.open_episode, steps)
    ]


def _build_feedback_events(
    options: CorrectionOptions, rated_steps: StepsByEpisode, actions: Array, preferred_action: int | None
) -> list[FeedbackEvent]:
    """Return one event for the actions taken and one for `preferred_action`, omitting any without steps."""
    positions = [(episode_id, t) for episode_id, steps in rated_steps.items() for t in steps.tolist()]
    credits = [
        StepCredit(index, *position, int(actions[index]), 1.0) for index, position in enumerate(positions)
    ]
    value: Literal[-1, 1] = 1 if options.feedback == "good" else -1
    events = []
    if rated_credits := tuple(credit for credit in credits if credit.action != preferred_action):
        events.append(FeedbackEvent(id="0", value=value, author=options.author, credits=rated_credits))
    if preferred_action is not None:
        preferred_credits = tuple(credit._replace(action=preferred_action) for credit in credits)
        events.append(FeedbackEvent(id="1", value=1, author=options.author, credits=preferred_credits))
    return events
