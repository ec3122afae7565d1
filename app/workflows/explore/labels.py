"""Editing of the labels on steps, with undo and redo."""

# `inspect.signature` must not evaluate the annotations that are imported only for type checking.
from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rlvisitor.analysis.annotation.label_changes import LabelChange
from rlvisitor.analysis.annotation.label_masks import AUTOMATIC_LABEL_NAMES, parse_saved_query
from rlvisitor.analysis.annotation.label_spans import convert_dataframe_to_spans
from rlvisitor.analysis.core.catalog import Catalog
from rlvisitor.analysis.core.errors import VisitorError, wrap_load_errors, wrap_validation_errors
from rlvisitor.analysis.core.labels import Label, Span, merge_authors
from rlvisitor.analysis.core.query.syntax import QueryError
from rlvisitor.app.workflows.common.validation import validate_options
from rlvisitor.app.workflows.explore.saved_queries import prepare_saved_query, resolve_labels
from rlvisitor.cache.io.atomic import write_external_file
from rlvisitor.cache.io.ids import make_id, split_episode_id
from rlvisitor.cache.repositories.labels import MAX_FILE_BYTES, LabelRepository, parse_labels
from rlvisitor.cache.store import Store

if TYPE_CHECKING:
    import pandas as pd

CORRUPT_CHANGE = "the last change, whose file is corrupt"
MAX_IMPORT_BYTES = MAX_FILE_BYTES
HISTORY_CACHE_SIZE = 2


class LabelExistsError(VisitorError):
    """A rename would merge two labels without `merge`, or a query would replace another without `replace`."""


class Labels:
    """The labels of a workspace, available as `Workspace.labels`.

    Iterating yields each `Label`, whose `steps` include those that its saved query selects now. The last 50
    changes can be undone, and every undo can be redone.

    Args:
        store: The workspace's storage.
        author: The user to whom changes are attributed. Empty for an anonymous user.
    """

    def __init__(self, store: Store, author: str = "") -> None:
        self._store, self._author = store, author
        self.repository = LabelRepository(store)

    def __iter__(self) -> Iterator[Label]:
        return iter(resolve_labels(self._store, self.list_stored()))

    def __repr__(self) -> str:
        return f"Labels({[label.name for label in self.list_stored()]!r})"

    def list_stored(self) -> tuple[Label, ...]:
        """Return the labels without evaluating their queries, so `steps` holds only the stored ranges.

        Raises:
            VisitorError: If the stored labels are corrupt.
        """
        return self.repository.load_labels()

    def add(self, name: str, steps: pd.DataFrame | Mapping[str, Sequence[Span]], note: str = "") -> None:
        """Label steps. If the label exists, the steps and the note are added to it.

        Args:
            name: The label's name. Surrounding whitespace is removed.
            steps: Rows of `Workspace.steps`, of which the columns `episode` and `t` are read. Or
                `(start, end)` ranges by episode id, which include `start` and exclude `end`.
            note: Free text that is shown with the label.

        Raises:
            VisitorError: If `steps` is empty, names no episode of the workspace or exceeds an episode's
                length, if `name` is invalid or reserved for an automatic label, or if the workspace would
                have more than 200 labels.
        """
        spans = steps if isinstance(steps, Mapping) else convert_dataframe_to_spans(steps)
        label = validate_options(
            Label, name=name, note=note, steps=spans, authors=merge_authors((), self._author)
        )
        if not label.step_count:
            raise VisitorError("There are no steps to label.")
        _validate_not_reserved(label.name, self.list_stored())
        self._add_labels((label,))

    def add_query(
        self, name: str, expression: str, env: str | None = None, note: str = "", *, replace: bool = False
    ) -> None:
        """Save a query as a label, which also covers episodes that are recorded later.

        If the label exists, it keeps its stored steps, its note and its queries of other environments.

        Args:
            name: The label's name. Surrounding whitespace is removed.
            expression: A query, as for `Workspace.query`. It may select no step yet.
            env: The environment whose episodes it applies to. Defaults to the one added last.
            note: Free text that is shown with the label.
            replace: If True, `expression` may replace a different query of the label in `env`.

        Raises:
            LabelExistsError: If the label has a different query in `env`, and `replace` is False.
            VisitorError: If `expression` is invalid or depends on a map or on labels, `env` is unknown,
                `name` is invalid or reserved, or the workspace would have more than 200 labels.
        """
        environment = self._store.load_catalog().get_environment(env)
        query = {environment.key: prepare_saved_query(self._store, environment, expression)}
        authors = merge_authors((), self._author)
        new_label = validate_options(Label, name=name, note=note, steps={}, authors=authors, query=query)

        def set_query(label: Label) -> Label:
            if label.name != new_label.name:
                return label
            if not replace and label.query.get(environment.key) not in (None, query[environment.key]):
                raise LabelExistsError(
                    f"The label {label.name!r} already has the query {label.query[environment.key]!r}. "
                    "Choose another name, or replace it with --replace (in Python, replace=True)."
                )
            return label.model_copy(update={"query": label.query | query})

        def add_label(labels: tuple[Label, ...]) -> list[Label]:
            _validate_not_reserved(new_label.name, labels)
            return [*map(set_query, labels), new_label]

        self.repository.update(add_label, self._author)

    def edit(
        self,
        name: str,
        new_name: str | None = None,
        note: str | None = None,
        expected_hash: str | None = None,
        *,
        merge: bool = False,
    ) -> None:
        """Rename a label, replace its note, or both.

        Args:
            name: The label's current name.
            new_name: The new name, or None to keep it.
            note: The new note, or None to keep it.
            expected_hash: If given, the edit fails unless `hash_label` of the stored label equals it.
            merge: If True, `new_name` may be another label's name, and that label gets the steps and note.

        Raises:
            LabelExistsError: If `new_name` is another label's name and `merge` is False.
            VisitorError: If there is no label `name`, it does not match `expected_hash`, or `new_name` is
                invalid or reserved for an automatic label.
        """

        def apply_edit(labels: tuple[Label, ...]) -> list[Label]:
            old_label = _find_label(name, labels, expected_hash)
            with wrap_validation_errors():
                new_label = Label(
                    name=name if new_name is None else new_name,
                    note=old_label.note if note is None else note,
                    steps=old_label.steps,
                    authors=merge_authors(old_label.authors, self._author),
                    query=old_label.query,
                )
            _validate_not_reserved(new_label.name, labels)
            if new_label.name != name and not merge and any(label.name == new_label.name for label in labels):
                raise LabelExistsError(
                    f"A label named {new_label.name!r} already exists. Choose another name, or merge "
                    f"{name!r} into it with --merge (in Python, merge=True)."
                )
            return [new_label if label is old_label else label for label in labels]

        self.repository.update(apply_edit, self._author)

    def delete(self, name: str, expected_hash: str | None = None) -> None:
        """Delete a label and its note, in every environment.

        Args:
            name: The label's name.
            expected_hash: If given, the deletion fails unless `hash_label` of the stored label equals it.

        Raises:
            VisitorError: If there is no label `name`, or it does not match `expected_hash`.
        """

        def remove_label(labels: tuple[Label, ...]) -> list[Label]:
            removed_label = _find_label(name, labels, expected_hash)
            return [label for label in labels if label is not removed_label]

        self.repository.update(remove_label, self._author)

    def undo(self, expected_revision: str | None = None) -> str:
        """Revert the last change, in whichever environment it was made.

        Args:
            expected_revision: If given, the undo fails unless the labels are still at this revision.

        Returns:
            A description of the reverted change, such as "rename 'a' to 'b' in CartPole-v1".

        Raises:
            VisitorError: If there is no change to undo, another user made it, or the revision differs.
        """
        change = self.repository.undo(self._author, expected_revision)
        return describe_label_change(change, self._store.load_catalog()) if change else CORRUPT_CHANGE

    def redo(self, expected_revision: str | None = None) -> str:
        """Apply the change that was undone last, keeping the changes made since.

        Args:
            expected_revision: If given, the redo fails unless the labels are still at this revision.

        Returns:
            A description of the applied change.

        Raises:
            VisitorError: If there is no change to redo, or the revision differs.
        """
        return describe_label_change(
            self.repository.redo(self._author, expected_revision), self._store.load_catalog()
        )

    def save(self, out: str | Path) -> None:
        """Write all labels to a JSON file that `load` reads. Automatic labels are not included.

        A saved query is written as its expression, not as the steps that it selects.

        Args:
            out: The output path. An existing file is replaced.

        Raises:
            VisitorError: If the stored labels are corrupt, or the file cannot be written.
        """
        with write_external_file(Path(out).expanduser()) as temp_path:
            temp_path.write_text(self.repository.to_json(), encoding="utf-8")

    def load(self, source: str | Path | bytes) -> None:
        """Add the labels of a file that `save` wrote, atomically. Loading it again changes nothing.

        Args:
            source: The file's path, or its content.

        Raises:
            VisitorError: If the file is unreadable, invalid or over 100 MB, names no episode of the
                workspace or exceeds an episode's length, or if the workspace would have more than 200 labels.
        """
        if isinstance(source, bytes):
            return self._add_labels(parse_labels(source, "The file"))
        with wrap_load_errors(source), Path(source).expanduser().open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        return self._add_labels(parse_labels(data, str(source)))

    def _add_labels(self, new_labels: tuple[Label, ...]) -> None:
        episode_lengths = {
            info.id: info.length for agent in self._store.load_catalog().agents for info in agent.episodes
        }
        for label in new_labels:
            for expression in label.query.values():
                try:
                    parse_saved_query(expression)
                except QueryError as error:
                    raise VisitorError(f"The label {label.name!r} cannot be added. {error}") from error
            for episode_id, spans in label.steps.items():
                if episode_id in episode_lengths and spans and spans[-1][1] > episode_lengths[episode_id]:
                    raise VisitorError(
                        f"{label.name!r} extends past the end of {episode_id}, "
                        f"which has {episode_lengths[episode_id]} steps."
                    )
        # Labels may refer to episodes that are not in the workspace yet, provided that at least one is.
        episode_ids = {episode_id for label in new_labels for episode_id in label.steps}
        if episode_ids and episode_ids.isdisjoint(episode_lengths):
            suffix = ", nor any other episode that the labels refer to" if len(episode_ids) > 1 else ""
            raise VisitorError(f"The workspace has no episode {min(episode_ids)!r}{suffix}.")
        self.repository.update(lambda labels: (*labels, *new_labels), self._author)


class LabelHistory(NamedTuple):
    """The descriptions of the changes that undo and redo would make at `revision`. None if there is none."""

    revision: str
    undo_text: str | None
    redo_text: str | None


class LabelHistoryReader:
    """A reader of the next undo and redo, which are cached until the history changes."""

    def __init__(self, store: Store) -> None:
        self._repository = LabelRepository(store)
        self._get_changes = lru_cache(HISTORY_CACHE_SIZE)(self._read_changes)

    def read_history(self, catalog: Catalog, author: str) -> LabelHistory:
        """Describe the last change, and the last undone change that `author` may redo."""
        revision = self._repository.get_revision()
        try:
            undo_text, redo_text = (
                describe_label_change(change, catalog) if change else None
                for change in self._get_changes(self._repository.get_history_revision(), author)
            )
        except VisitorError:
            return LabelHistory(revision, CORRUPT_CHANGE, None)
        return LabelHistory(revision, undo_text, redo_text)

    def _read_changes(self, _revision: str, author: str) -> tuple[LabelChange | None, LabelChange | None]:
        redo_change = None
        # Redo reports the same error when it is requested.
        with suppress(VisitorError):
            redo_change = self._repository.get_redo_change(author)
        return self._repository.get_undo_change(), redo_change


def hash_label(label: Label) -> str:
    """Return a hash of the label's content, with which a concurrent edit is detected."""
    return make_id("", label.model_dump_json().encode())


def describe_label_change(change: LabelChange, catalog: Catalog) -> str:
    """Return the summary of `change`, with the titles of the environments that it affects."""
    agent_ids = {split_episode_id(episode_id)[0] for episode_id in change.episode_ids}
    keys = change.environment_keys
    titles = [
        env.title
        for env in catalog.environments
        if env.key in keys or any(agent.id in agent_ids for agent in env.agents)
    ]
    return f"{change.summary} in {', '.join(titles)}" if titles else change.summary


def _validate_not_reserved(name: str, labels: tuple[Label, ...]) -> None:
    """Raise `VisitorError` if `name` is an automatic label's, unless one of `labels` already has it."""
    if name in AUTOMATIC_LABEL_NAMES and all(label.name != name for label in labels):
        raise VisitorError(f"{name!r} is the name of an automatic label. Choose another name.")


def _find_label(name: str, labels: tuple[Label, ...], expected_hash: str | None) -> Label:
    if (label := next((label for label in labels if label.name == name), None)) is None:
        raise VisitorError(f"There is no label {name!r}.")
    if expected_hash not in (None, hash_label(label)):
        raise VisitorError(
            f"Someone has changed {name!r} since you opened it. Copy your text, and open it again."
        )
    return label
