"""Merging of results, maps, rollout sets and success definitions."""

from pathlib import Path

from rlvisitor.analysis.diagnosis.experiments.result import Diagnosis
from rlvisitor.cache.io.checksums import encode_file, encode_record
from rlvisitor.cache.io.corruption import read_record, read_verified_bytes
from rlvisitor.cache.merge.context import MergeContext, validate_id
from rlvisitor.cache.migration import GENERATOR_FILE, RESULT_KINDS, list_legacy_files
from rlvisitor.cache.repositories.embeddings import EmbeddingRepository, EmbeddingSpec
from rlvisitor.cache.repositories.rollout_sets import RolloutSetSpec
from rlvisitor.cache.success_definitions import read_definition


def merge_results(context: MergeContext) -> None:
    """Copy generators and results, from their format 2 or format 3 paths."""
    root = context.source.root
    paths = [*root.glob(f"agents/*/{GENERATOR_FILE}")]
    for kind in RESULT_KINDS:
        paths += context.list_paths(root / "results" / kind, "*.json")
    for path in paths:
        with context.skip_on_error(path):
            if not (target_path := context.get_target_path(context.validate_source_path(path))).exists():
                _write_result(context, target_path, _read_result(context, path))
    for file in list_legacy_files(root):
        with context.skip_on_error(file.path):
            for path in file.source_paths:
                context.validate_source_path(path)
            if not (target_path := context.target.root / file.target).exists():
                _write_result(context, target_path, file.convert())


def _read_result(context: MergeContext, path: Path) -> bytes:
    """Return the content for the target. A diagnosis refers to episodes, whose ids may differ there."""
    if path.parent.name != "diagnoses":
        return encode_file(path.name, read_verified_bytes(path))
    diagnosis = read_record(path, Diagnosis)
    validate_id(path, diagnosis.agent)
    return encode_record(diagnosis.map_findings(lambda finding: finding.map_episodes(context.target_ids.get)))


def _write_result(context: MergeContext, path: Path, data: bytes) -> None:
    context.target.staging.write_bytes(path, data)
    context.result.added["generator" if path.name == GENERATOR_FILE else "result"] += 1


def merge_embeddings(context: MergeContext) -> None:
    specs: list[tuple[Path, EmbeddingSpec]] = []
    context.merge_each(
        context.list_paths(context.source.root / "maps", "*.json"),
        lambda path: specs.append((path, read_record(path, EmbeddingSpec))),
    )
    for path, spec in sorted(specs, key=lambda pair: -pair[1].created_at):
        with context.skip_on_error(path):
            validate_id(path, spec.id)
            if not (target_path := context.get_target_path(path)).exists():
                # Date it before the target's embeddings, so that the target's latest stays the default.
                existing_specs = EmbeddingRepository(context.target).list_specs(spec.environment)
                created_at = min(
                    [spec.created_at, *(existing.created_at - 0.001 for existing in existing_specs)]
                )
                context.target.write_record(target_path, spec.model_copy(update={"created_at": created_at}))
                context.result.added["map"] += 1


def merge_rollout_set(context: MergeContext, path: Path) -> None:
    validate_id(path, read_record(path, RolloutSetSpec).id)
    if not context.get_target_path(path).exists():
        context.copy_file(path)
        context.result.added["outcome set"] += 1


def merge_definition(context: MergeContext, path: Path) -> None:
    definition, target_path = read_definition(path), context.get_target_path(path)
    if not target_path.exists():
        context.target.success_definitions.save_definition(definition)
        context.result.added["success definition"] += 1
    elif read_definition(target_path) != definition:
        context.result.differences.append(
            f"Both workspaces define success for {definition.environment}. This workspace's definition "
            f"is kept, instead of: {definition.expression}"
        )
