"""Merging of the workspaces' check files."""

from pathlib import Path

from rlvisitor.cache.merge.context import MergeContext
from rlvisitor.cache.repositories.checks import CheckRepository


def merge_checks(context: MergeContext, _path: Path) -> None:
    source_file = CheckRepository(context.source).load_file()
    added_count, differing_names = CheckRepository(context.target).merge_file(source_file)
    context.result.added["check"] += added_count
    context.result.differences += (
        f"Both workspaces have a check named {name!r}. This workspace's is kept." for name in differing_names
    )
