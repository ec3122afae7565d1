"""Merging of labels, whose episodes may have other ids in the target."""

from pathlib import Path

from rlvisitor.analysis.core.labels import Label, merge_labels
from rlvisitor.cache.episodes.tombstones import read_digests
from rlvisitor.cache.io.ids import is_valid_id, make_episode_id
from rlvisitor.cache.merge.context import MergeContext
from rlvisitor.cache.repositories.labels import LabelRepository


def merge_label_directory(context: MergeContext, directory: Path) -> None:
    for revision_path in directory.glob("*.json"):
        context.validate_source_path(revision_path)
    changed_labels: list[Label] = []

    def add_source_labels(target_labels: tuple[Label, ...]) -> tuple[Label, ...]:
        target_notes = {label.name: label.note for label in target_labels}
        # `merge_labels` strips notes, so an unstripped note would count as new in every merge.
        incoming_labels = (
            label.model_copy(update={"note": target_note}) if label.note.strip() in target_note else label
            for label in source_labels
            for target_note in [target_notes.get(label.name, label.note)]
        )
        merged_labels = merge_labels((*target_labels, *incoming_labels))
        changed_labels.extend(label for label in merged_labels if label not in target_labels)
        return merged_labels

    if source_labels := _translate_labels(context, LabelRepository(context.source).load_labels()):
        LabelRepository(context.target).update(add_source_labels)
    context.result.added["label"] += len(changed_labels)


def _translate_labels(context: MergeContext, labels: tuple[Label, ...]) -> list[Label]:
    """Map the labels' episode ids to the target's, dropping episodes whose steps differ there."""
    labelled_ids = {episode_id for label in labels for episode_id in label.steps}
    tombstone_paths = context.list_paths(context.source.root / "tombstones", "*.json")
    context.merge_each(tombstone_paths, lambda path: _copy_tombstones(context, path, labelled_ids))
    translated_labels = []
    for label in labels:
        steps = {}
        for source_id, spans in label.steps.items():
            if target_id := context.target_ids.get(source_id, source_id):
                steps[target_id] = spans
            else:
                context.result.skipped.append(
                    f"The label {label.name!r} on {source_id}: that episode has different steps here."
                )
        translated_labels.append(label.model_copy(update={"steps": steps}))
    return translated_labels


def _copy_tombstones(context: MergeContext, path: Path, labelled_ids: set[str]) -> None:
    """Copy the digests of labelled, deleted episodes, so that the target cannot reuse their ids."""
    agent_id = path.stem
    digests = {
        label: digest
        for label, digest in read_digests(path).items()
        if is_valid_id(label)
        and make_episode_id(agent_id, label) in labelled_ids
        and not (context.source.root / "agents" / agent_id / "episodes" / f"{label}.zip").exists()
    }
    for label in context.target.adopt_tombstones(agent_id, digests):
        context.target_ids[make_episode_id(agent_id, label)] = None
