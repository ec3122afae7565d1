"""Merging of one workspace into another. The source is only read, and nothing in the target is deleted."""

from functools import partial
from pathlib import Path

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.cache.merge.agents import merge_agent
from rlvisitor.cache.merge.checks import merge_checks
from rlvisitor.cache.merge.context import MergeContext, MergeResult, validate_path
from rlvisitor.cache.merge.feedback_sessions import merge_feedback_session
from rlvisitor.cache.merge.labels import merge_label_directory
from rlvisitor.cache.merge.records import merge_definition, merge_embeddings, merge_results, merge_rollout_set
from rlvisitor.cache.merge.runs import merge_runs
from rlvisitor.cache.repositories.checks import FILE_NAME as CHECK_FILE_NAME
from rlvisitor.cache.store import Store

__all__ = ["MergeResult", "merge_workspaces"]


def merge_workspaces(target: Store, source_path: Path, progress: Progress = ignore_progress) -> MergeResult:
    """Add the contents of the workspace at `source_path` to `target`.

    Each item is written atomically, so running an interrupted merge again completes it.

    Raises:
        VisitorError: If `source_path` is not a workspace, is `target` itself, or has a newer format.
    """
    root = source_path.expanduser().resolve()
    if not (root / "workspace.json").exists():
        raise VisitorError(f"{source_path} is not a workspace: it has no workspace.json.")
    if target.root.exists() and root.samefile(target.root):
        raise VisitorError(f"{source_path} is this workspace itself. Name the target with --workspace.")
    validate_path(root, root / "workspace.json")
    source = Store(root)
    target.create()
    context = MergeContext(source, target)
    agent_directories = context.list_paths(root / "agents", "*")
    # Runs come first, so that an agent never appears in another run of the same name.
    merge_runs(context, agent_directories)
    for index, directory in enumerate(agent_directories):
        progress(f"Merging {directory.name}", index / len(agent_directories))
        context.merge_each([directory], partial(merge_agent, context))
    merge_results(context)
    merge_embeddings(context)
    for directory, pattern, merge_path in (
        (root / "outcomes", "*.json", merge_rollout_set),
        (root / "lessons", "*", merge_feedback_session),
        (source.success_definitions.directory, "*.json", merge_definition),
        (root, CHECK_FILE_NAME, merge_checks),
    ):
        context.merge_each(context.list_paths(directory, pattern), partial(merge_path, context))
    context.merge_each([root / "labels"], partial(merge_label_directory, context))
    context.result.added = +context.result.added
    return context.result
