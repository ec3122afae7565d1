"""Deletion of stored items, and a list of what depends on them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from rlvisitor.analysis.core.catalog import AgentEntry, Catalog, Environment, build_short_titles
from rlvisitor.analysis.core.errors import CorruptFileError, DiskFullError, VisitorError
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.app.workflows.embedding.fit import list_usable_embeddings
from rlvisitor.app.workflows.explanations.image_counterfactuals import has_generator
from rlvisitor.app.workflows.explore.labels import Labels
from rlvisitor.app.workflows.feedback.results import summarise_session
from rlvisitor.cache.io.ids import split_episode_id
from rlvisitor.cache.repositories.diagnoses import DiagnosisRepository
from rlvisitor.cache.repositories.embeddings import EmbeddingRepository
from rlvisitor.cache.repositories.feedback_sessions import FeedbackSessionRepository, FeedbackSessionSpec
from rlvisitor.cache.repositories.rollout_sets import RolloutSetRepository
from rlvisitor.cache.repositories.run_scalars import RunScalarRepository
from rlvisitor.cache.step_caps import pin_inferred_step_caps
from rlvisitor.cache.store import Store

# No id contains it, so the rest of an item id is a condition's name.
CONDITION_SEPARATOR = ":"


@dataclass(frozen=True)
class Dependant:
    """A stored item that is affected by a deletion."""

    kind: Literal["notes", "generator", "diagnosis", "label", "map", "lesson", "agent", "run"]
    id: str
    """The item's id. For a label it is the name, and for notes, a generator or a diagnosis the agent's id."""
    message: str
    """A description of the deletion's effect on the item."""
    is_harmed: bool
    """True if it is deleted too, loses steps or stops working."""


@dataclass(frozen=True)
class DeletionPlan:
    """The effects of a deletion."""

    summary: str
    """A description of the data that is deleted with the items themselves."""
    dependants: list[Dependant]
    """The affected items, those with `is_harmed` first."""


def make_condition_item_id(agent_id: str, condition_name: str) -> str:
    """Return the item id of an agent's episodes in one condition, for `plan_deletion` and `delete_item`."""
    return f"{agent_id}{CONDITION_SEPARATOR}{condition_name}"


def delete_item(store: Store, item_id: str) -> None:
    """Delete the agent, condition, episode, embedding, rollout set or feedback session `item_id`."""
    if CONDITION_SEPARATOR in item_id:
        return _delete_episodes(store, _list_condition_episode_ids(store.load_catalog(), item_id))
    for repository in (
        FeedbackSessionRepository(store),
        RolloutSetRepository(store),
        EmbeddingRepository(store),
    ):
        if repository.exists(item_id):
            return repository.delete(item_id)
    return _delete_episodes(store, [item_id]) if "_" in item_id else store.delete_agent(item_id)


def plan_deletion(store: Store, item_ids: Sequence[str]) -> DeletionPlan:
    """Describe the effect of deleting all of `item_ids`. Raises if one of them does not exist.

    Corrupt files never raise here, so that they can be deleted.
    """
    catalog = store.load_catalog()
    summaries: list[str] = []
    dependants: list[Dependant] = []
    recording_ids: set[str] = set()
    for item_id in item_ids:
        if CONDITION_SEPARATOR in item_id:
            recording_ids.update(_list_condition_episode_ids(catalog, item_id))
        elif FeedbackSessionRepository(store).exists(item_id):
            summaries.append("Its feedback will be deleted. Its agents stay.")
            dependants += _find_saved_policies(store, catalog, item_id)
        elif RolloutSetRepository(store).exists(item_id):
            summaries.append("Its settings and rollouts will be deleted. Rollouts opened as episodes stay.")
        elif EmbeddingRepository(store).exists(item_id):
            summaries.append("Episodes and labels stay. Links to this map lose their lasso and clusters.")
            dependants += _find_replacement_embedding(store, catalog, item_id)
        else:
            _validate_exists(store, item_id)
            recording_ids.add(item_id)
    if recording_ids:
        recordings = _Recordings(store, catalog, recording_ids)
        summaries.append(recordings.summary)
        dependants += recordings.find_dependants()
    dependants.sort(key=lambda dependant: not dependant.is_harmed)
    return DeletionPlan(" ".join(dict.fromkeys(summaries)), dependants)


def _list_condition_episode_ids(catalog: Catalog, item_id: str) -> list[str]:
    agent_id, _, condition_name = item_id.partition(CONDITION_SEPARATOR)
    agent = catalog.get_agent(agent_id)
    # `select_condition` would take an empty name for the default condition.
    if not condition_name:
        raise VisitorError(f"`condition` must be the name of one of the conditions of {agent.title}, got ''.")
    return [info.id for info in agent.select_condition(condition_name).episodes]


def _delete_episodes(store: Store, episode_ids: Sequence[str]) -> None:
    """Delete episodes of one agent, and keep its other episodes in their conditions."""
    agent_id = split_episode_id(episode_ids[0])[0]
    episodes = [
        info for agent in store.load_catalog().agents if agent.id == agent_id for info in agent.episodes
    ]
    # Deletion must still succeed on a full disk, since it frees space.
    with suppress(DiskFullError):
        pin_inferred_step_caps(store, episodes, deleted_ids={*episode_ids})
    # The capped episodes go last, so that an interrupted deletion does not change the inferred caps.
    capped_ids = {info.id for info in episodes if info.capped}
    for episode_id in sorted(episode_ids, key=capped_ids.__contains__):
        store.delete_episode(episode_id)


def _validate_exists(store: Store, item_id: str) -> None:
    """Raise unless `item_id` is a stored agent or episode, which may be corrupt."""
    with suppress(CorruptFileError, FileNotFoundError):
        (store.open_episode if "_" in item_id else store.read_agent_spec)(item_id)


def _get_saved_agent_id(store: Store, spec: FeedbackSessionSpec) -> str | None:
    with suppress(VisitorError, FileNotFoundError):
        return summarise_session(store, spec).agent
    return None


def _find_saved_policies(store: Store, catalog: Catalog, session_id: str) -> list[Dependant]:
    specs = [spec for spec in FeedbackSessionRepository(store).list_specs() if spec.id == session_id]
    agent_ids = {_get_saved_agent_id(store, spec) for spec in specs}
    return [
        Dependant("agent", agent.id, f"Agent {agent.title}, which was trained on it, stays.", False)
        for agent in catalog.agents
        if agent.id in agent_ids
    ]


def _find_replacement_embedding(store: Store, catalog: Catalog, embedding_id: str) -> Iterator[Dependant]:
    environment_keys = {
        spec.environment for spec in EmbeddingRepository(store).list_specs() if spec.id == embedding_id
    }
    for environment in (
        environment for environment in catalog.environments if environment.key in environment_keys
    ):
        match list_usable_embeddings(store, environment):
            case [default, replacement, *_] if default.id == embedding_id:
                title = replacement.settings.format_full_title(build_short_titles(environment.agents))
                message = f"Explore, exports and the report switch to the map {title}."
                yield Dependant("map", replacement.id, message, False)
            case [default] if default.id == embedding_id:
                message = f"{environment.title} has no other map. Explore and the report fit a new one."
                yield Dependant("map", embedding_id, message, False)


class _Recordings:
    """Agents and episodes that are deleted together."""

    def __init__(self, store: Store, catalog: Catalog, item_ids: set[str]) -> None:
        self._store, self._catalog, self._item_ids = store, catalog, item_ids
        self._agents = [agent for agent in catalog.agents if agent.id in item_ids]

    @property
    def summary(self) -> str:
        episodes = (info for agent in self._catalog.agents for info in agent.episodes)
        episode_count = sum(self._is_deleted(info.id) for info in episodes)
        return f"{format_count(episode_count, 'recorded episode')} will be deleted. Your own files stay."

    def find_dependants(self) -> Iterator[Dependant]:
        for agent in self._agents:
            yield from self._find_owned_items(agent)
        yield from self._find_runs()
        yield from self._find_diagnoses()
        yield from self._find_labels()
        for environment in self._catalog.environments:
            yield from self._find_embeddings(environment)
        sessions = FeedbackSessionRepository(self._store).list_specs()
        yield from filter(None, map(self._describe_session, sessions))
        yield from self._find_derived_agents(sessions)

    def _is_deleted(self, episode_id: str) -> bool:
        return episode_id in self._item_ids or split_episode_id(episode_id)[0] in self._item_ids

    def _find_owned_items(self, agent: AgentEntry) -> Iterator[Dependant]:
        if description := agent.notes.description:
            message = f'The description of {agent.title} is deleted with it: "{description}"'
            yield Dependant("notes", agent.id, message, True)
        if tags := agent.notes.tags:
            message = f"The tags of {agent.title} are deleted with it: {', '.join(tags)}"
            yield Dependant("notes", agent.id, message, True)
        if has_generator(self._store, agent.id):
            message = f"The trained counterfactual generator of {agent.title} is deleted with it."
            yield Dependant("generator", agent.id, message, True)
        if DiagnosisRepository(self._store).read_diagnosis(agent.id):
            yield Dependant(
                "diagnosis", agent.id, f"The diagnosis of {agent.title} is deleted with it.", True
            )

    def _find_runs(self) -> Iterator[Dependant]:
        """Yield the runs that lose their last checkpoint, and with it their logged scalars."""
        remaining_ids = {agent.run_id for agent in self._catalog.agents if agent.id not in self._item_ids}
        for run_id, name in {agent.run_id: agent.spec.run for agent in self._agents}.items():
            if run_id not in remaining_ids and (names := RunScalarRepository(self._store).list_names(run_id)):
                message = (
                    f"The run {name} has no other checkpoint, so the workspace's copy of its "
                    f"{format_count(len(names), 'logged scalar')} is deleted too."
                )
                yield Dependant("run", run_id, message, True)

    def _find_diagnoses(self) -> Iterator[Dependant]:
        repository = DiagnosisRepository(self._store)
        for agent in self._catalog.agents:
            diagnosis = None if agent.id in self._item_ids else repository.read_diagnosis(agent.id)
            if diagnosis and any(self._is_deleted(finding.episode) for finding in diagnosis.causes):
                message = f"The diagnosis of {agent.title} stays, but loses an example episode."
                yield Dependant("diagnosis", agent.id, message, False)

    def _find_labels(self) -> Iterator[Dependant]:
        try:
            labels = list(Labels(self._store))
            stored_labels = {label.name: label for label in Labels(self._store).list_stored()}
        except VisitorError as error:
            yield Dependant("label", "", f"The labels could not be checked. {error}", False)
            return
        for label in labels:
            spans = (span for key, spans in label.steps.items() if self._is_deleted(key) for span in spans)
            if step_count := sum(end - start for start, end in spans):
                remainder = "The label and its note stay" if label.note else "The label stays"
                total = format_count(label.step_count, "step")
                message = (
                    f"Label {label.name!r} has {step_count:,} of its {total} "
                    f"in the deleted episodes. {remainder}."
                )
                # A saved query loses nothing: it selects the steps again if they are recorded again.
                is_harmed = any(map(self._is_deleted, stored_labels.get(label.name, label).steps))
                yield Dependant("label", label.name, message, is_harmed)

    def _find_embeddings(self, environment: Environment) -> Iterator[Dependant]:
        remaining_agents = tuple(
            replace(agent, episodes=tuple(info for info in agent.episodes if not self._is_deleted(info.id)))
            for agent in environment.agents
            if agent.id not in self._item_ids
        )
        if remaining_agents == environment.agents:
            return
        remaining = replace(environment, agents=remaining_agents)
        usable_embeddings = list_usable_embeddings(self._store, remaining) if remaining.episodes else []
        for spec in list_usable_embeddings(self._store, environment):
            title = spec.settings.format_full_title(build_short_titles(environment.agents))
            if not remaining.episodes:
                yield Dependant("map", spec.id, f"Map {title} has no episodes left to show.", False)
            elif spec not in usable_embeddings:
                source = "network" if spec.settings.encoder else "columns"
                message = (
                    f"Map {title} needs the deleted {source} and becomes unavailable. "
                    "Explore and the report use another map."
                )
                yield Dependant("map", spec.id, message, True)
            elif spec.settings.method != "columns" and any(map(self._is_deleted, spec.episode_lengths)):
                message = (
                    f"Map {title} was fitted on deleted episodes. It stays, but would differ if refitted."
                )
                yield Dependant("map", spec.id, message, False)

    def _describe_session(self, spec: FeedbackSessionSpec) -> Dependant | None:
        for key, role in (("start", "base agent"), ("trainer", "trainer")):
            if spec.options.get(key) in self._item_ids:
                message = (
                    f"{spec.title} loses its {role}, so it cannot be continued or saved as an agent. "
                    "Its feedback can still be exported."
                )
                return Dependant("lesson", spec.id, message, True)
        if isinstance(steps := spec.options.get("steps"), dict) and any(map(self._is_deleted, steps)):
            message = f"The feedback of {spec.title} stays, but refers to deleted episodes."
            return Dependant("lesson", spec.id, message, True)
        if self._agents and _get_saved_agent_id(self._store, spec) in self._item_ids:
            message = f"The feedback of {spec.title}, which trained the deleted agent, stays."
            return Dependant("lesson", spec.id, message, False)
        return None

    def _find_derived_agents(self, sessions: Sequence[FeedbackSessionSpec]) -> Iterator[Dependant]:
        """Yield agents derived from deleted ones. Corrected and distilled agents name them in `pipeline`."""
        for source in self._agents:
            trained_agent_ids = {
                _get_saved_agent_id(self._store, spec)
                for spec in sessions
                if spec.options.get("start") == source.id
            }
            for agent in self._catalog.agents:
                is_derived = agent.id in trained_agent_ids or any(
                    source.id in line for line in agent.spec.pipeline
                )
                if is_derived and agent.id not in self._item_ids:
                    message = (
                        f"Agent {agent.title} was derived from {source.title}. It stays and can still be run."
                    )
                    yield Dependant("agent", agent.id, message, False)
