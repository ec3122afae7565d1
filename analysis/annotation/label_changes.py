"""The difference between two versions of the labels, for undo and redo."""

from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.labels import Label, merge_labels

MAX_DESCRIBED_LABELS = 3


class LabelChange(FrozenModel):
    before: tuple[Label, ...]
    after: tuple[Label, ...]

    @property
    def episode_ids(self) -> set[str]:
        """The episodes whose labelled steps differ, or those of a label that differs in its text only."""
        episode_ids: set[str] = set()
        for old, new in self._get_differences():
            old_steps, new_steps = (label.steps if label else {} for label in (old, new))
            differing_ids = {key for key in old_steps | new_steps if old_steps.get(key) != new_steps.get(key)}
            episode_ids.update(differing_ids or new_steps)
        return episode_ids

    @property
    def environment_keys(self) -> set[str]:
        """The environments whose saved query differs, or those of a label that differs in its text only."""
        keys: set[str] = set()
        for old, new in self._get_differences():
            old_query, new_query = (label.query if label else {} for label in (old, new))
            differing_keys = {
                key for key in old_query | new_query if old_query.get(key) != new_query.get(key)
            }
            keys.update(differing_keys or new_query)
        return keys

    @property
    def summary(self) -> str:
        """An imperative phrase, such as "rename 'a' to 'b'"."""
        differences = self._get_differences()
        removed_labels = [old for old, new in differences if old and not new]
        remaining = [(old, new) for old, new in differences if new]
        if len(removed_labels) == len(remaining) == 1:
            [source], [(old, new)] = removed_labels, remaining
            if old:
                return f"merge {source.name!r} into {new.name!r}"
            return f"rename {source.name!r} to {new.name!r}" + (
                "" if source.note == new.note else " and edit its note"
            )
        phrases = [_describe_difference(old, new) for old, new in differences[:MAX_DESCRIBED_LABELS]]
        if other_count := len(differences) - len(phrases):
            phrases.append(f"change {format_count(other_count, 'other label')}")
        return ", ".join(phrases) or "reorder the labels"

    def apply_to(self, labels: tuple[Label, ...]) -> tuple[Label, ...]:
        """Return `labels` with this change applied.

        A label that was edited after `before` is never replaced or deleted: it is merged with its
        version in `after`, if there is one.
        """
        if labels == self.before:
            return self.after
        labels_by_name = {label.name: label for label in labels}
        for old, new in self._get_differences():
            if old and labels_by_name.get(old.name) == old:
                if new:
                    labels_by_name[old.name] = new
                else:
                    del labels_by_name[old.name]
            elif new:
                current = labels_by_name.get(new.name)
                [labels_by_name[new.name]] = merge_labels((current, new) if current else (new,))
        return (*labels_by_name.values(),)

    def _get_differences(self) -> list[tuple[Label | None, Label | None]]:
        """Return the old and new version of each label that differs. A missing version is None."""
        old, new = ({label.name: label for label in labels} for labels in (self.before, self.after))
        return [(old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)]


def _describe_difference(old: Label | None, new: Label | None) -> str:
    if old and new:
        if old.query != new.query:
            return f"edit the query of {new.name!r}" if old.query else f"add a query to {new.name!r}"
        if new.step_count > old.step_count:
            return f"add {format_count(new.step_count - old.step_count, 'step')} to {new.name!r}"
        return f"edit {new.name!r}" if old.note == new.note else f"edit the note of {new.name!r}"
    label = old or new
    assert label is not None
    parts = (
        "a query" if label.query else "",
        format_count(label.step_count, "step") if label.step_count or not label.query else "",
        "a note" if label.note else "",
    )
    content = " and ".join(filter(None, parts))
    return f"{'delete' if old else 'add'} {label.name!r} ({content})"
