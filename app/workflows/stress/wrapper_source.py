"""The detection of stored episodes that an earlier version of a custom wrapper has played."""

import hashlib
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.machinery import PathFinder
from pathlib import Path

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.cache.repositories.stress_tests import SweepRecord


def compute_source_digest(import_path: str) -> str | None:
    """Return a digest of the module file in `import_path`, without importing it. None if there is none."""
    search_paths, origin = [*sys.path], None
    for name in import_path.split("."):
        if (spec := PathFinder.find_spec(name, search_paths)) is None:
            break
        search_paths, origin = [*(spec.submodule_search_locations or ())], spec.origin
    try:
        return hashlib.sha256(Path(origin).read_bytes()).hexdigest()[:16] if origin else None
    except OSError:
        return None


def validate_source_digest(
    agent: AgentEntry, record: SweepRecord, stored_records: Sequence[SweepRecord]
) -> None:
    """Raise `VisitorError` if `agent` has episodes of `record.sweep` from another `source_digest`."""
    name, base_condition = record.sweep.name, record.base_condition
    if record.source_digest is None or not any(
        (stored_record.sweep.name, stored_record.base_condition) == (name, base_condition)
        and stored_record.source_digest not in (None, record.source_digest)
        for stored_record in stored_records
    ):
        return
    commands = [
        shlex.join(["rlvisitor", "delete", agent.id, "--condition", condition.name])
        for condition in dict.fromkeys(agent.condition_by_episode.values())
        if condition.perturbation
        and condition.perturbation.name == name
        and replace(condition, perturbation=None) == base_condition
    ]
    if commands:
        raise VisitorError(
            f"The module of {name} has changed since its episodes were stored. Rename the wrapper, or "
            f"delete them: {'; '.join(commands)}"
        )
