"""The comparison of each ONNX export in a policy diff with its checkpoint."""

import hashlib
import io
from functools import lru_cache

import numpy as np

from rlvisitor.analysis.core.arrays import Mask
from rlvisitor.analysis.core.specs import EXPORT_ALGORITHM
from rlvisitor.analysis.diagnosis.export_agreement import ComparedPolicy, ExportAgreement, compare_export
from rlvisitor.analysis.diagnosis.policy_diff import PolicyDiff
from rlvisitor.analysis.envs.normaliser import NORMALISER_FILE
from rlvisitor.cache.store import Store

DIGEST_CACHE_SIZE = 1024


def compare_exports(store: Store, policy_diff: PolicyDiff, rows: Mask) -> list[ExportAgreement]:
    """Compare each export with the other agents on `rows` of the step table. Empty unless there are both."""
    if len({agent.spec.algorithm == EXPORT_ALGORITHM for agent in policy_diff.agents}) < 2:
        return []
    evaluated_rows = rows[policy_diff.evaluated_mask]
    exports: list[ComparedPolicy] = []
    checkpoints: list[ComparedPolicy] = []
    for agent, outputs in zip(policy_diff.agents, policy_diff.outputs, strict=True):
        selected_outputs = {name: values[evaluated_rows] for name, values in outputs.items()}
        policy = ComparedPolicy(agent, selected_outputs, *_read_identity(store, agent.id))
        (exports if agent.spec.algorithm == EXPORT_ALGORITHM else checkpoints).append(policy)
    return [compare_export(export, checkpoints) for export in exports]


@lru_cache(DIGEST_CACHE_SIZE)
def _read_identity(store: Store, agent_id: str) -> tuple[frozenset[bytes], bytes | None]:
    """Return the digests of the agent's weight matrices and kernels, and its normaliser's file."""
    files, digests = store.read_agent_files(agent_id), set()
    for file_name in (name for name in files if name.endswith(".npz")):
        with np.load(io.BytesIO(files[file_name])) as arrays:
            weights = (arrays[name] for name in arrays if name.endswith("weight"))
            digests |= {hashlib.sha256(weight.tobytes()).digest() for weight in weights if weight.ndim > 1}
    return frozenset(digests), files.get(NORMALISER_FILE)
