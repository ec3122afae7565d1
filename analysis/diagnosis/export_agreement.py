"""Whether an exported policy acts as the checkpoint that it was exported from."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from rlvisitor.analysis.core.arrays import Mask
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.episode import PROBABILITIES, Q_VALUES
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.core.specs import NO_NORMALISER_NOTE
from rlvisitor.analysis.diagnosis.policy_diff import GREEDY_ACTION, PolicyOutputs, compute_disagreement_mask

# As a fraction of a continuous action's range, or as a probability. Rounding errors are 100 times smaller.
TOLERANCE = 1e-3
# Rounding may swap two actions whose scores differ by this fraction.
TIE_TOLERANCE = 1e-5

Cause = Literal["lost-normaliser", "other-normaliser", "other-weights", "other-processing"]
CAUSE_SENTENCES: dict[Cause, str] = {
    "lost-normaliser": "The export lost its normaliser: it has the checkpoint's weights, but not its "
    "observation statistics. Include them in the export, or record it with --statistics FILE.",
    "other-normaliser": "They have the same weights, but different observation statistics.",
    "other-weights": "Their weights differ, so it may be the export of another checkpoint.",
    "other-processing": "They have the same weights, so they process observations or actions differently. "
    "Compare their pipelines, and see --action-scaling and --pixel-max.",
}


class ExportAgreement(FrozenModel):
    """The comparison of an export with its checkpoint, or else with the agent that acts most like it."""

    export: str
    checkpoint: str
    agree: bool
    differing_states: int
    """The number of states in which actions or probabilities differ by more than rounding does."""
    max_difference: float | None
    """The largest difference in a continuous action or a probability. None if there are neither."""
    cause: Cause | None
    sentence: str


@dataclass(frozen=True)
class ComparedPolicy:
    agent: AgentEntry
    outputs: PolicyOutputs
    weight_digests: frozenset[bytes]
    """A digest of each weight matrix or kernel."""
    normaliser: bytes | None


def compare_export(export: ComparedPolicy, checkpoints: list[ComparedPolicy]) -> ExportAgreement:
    """Compare `export` with the best match among `checkpoints`, whose outputs are on the same states."""
    spec = export.agent.spec.action
    comparisons = [
        (item, *_compare_outputs(export.outputs, item.outputs, spec)) for item in reversed(checkpoints)
    ]
    checkpoint, mask, difference = min(
        comparisons, key=lambda item: (item[1].any(), not _has_same_weights(export, item[0]), item[1].sum())
    )
    subject = f"The export {export.agent.title}"
    states, differing_count = format_count(len(mask), "state"), int(mask.sum())
    quantity = "actions" if spec.kind == "continuous" else "probabilities"
    cause = _find_cause(export, checkpoint) if differing_count else None
    if cause:
        extent = "" if difference is None else f", with {quantity} up to {difference:.2g} apart"
        sentence = (
            f"{subject} does not agree with {checkpoint.agent.title}: they differ in {differing_count:,} of "
            f"{states}{extent}. {CAUSE_SENTENCES[cause]}"
        )
    else:
        extent = f", with {quantity} at most {difference:.1g} apart" if difference else ""
        sentence = f"{subject} agrees with {checkpoint.agent.title} on all {states}{extent}."
    return ExportAgreement(
        export=export.agent.id,
        checkpoint=checkpoint.agent.id,
        agree=not differing_count,
        differing_states=differing_count,
        max_difference=difference,
        cause=cause,
        sentence=sentence,
    )


def _compare_outputs(
    export: PolicyOutputs, checkpoint: PolicyOutputs, spec: ActionSpec
) -> tuple[Mask, float | None]:
    """Return the states in which the policies differ, and `ExportAgreement.max_difference`."""
    actions, expected_actions = export[GREEDY_ACTION], checkpoint[GREEDY_ACTION]
    mask = compute_disagreement_mask(actions, expected_actions, spec, TOLERANCE)
    if spec.kind == "continuous":
        differences = np.abs(actions - expected_actions).reshape(len(mask), -1)
        return mask | np.isnan(differences).any(axis=1), float(np.nan_to_num(differences).max())
    scores = checkpoint.get(Q_VALUES, checkpoint.get(PROBABILITIES))
    if spec.kind == "discrete" and scores is not None:
        regrets = scores.max(axis=1) - scores[np.arange(len(mask)), actions - spec.start]
        mask &= ~(regrets <= TIE_TOLERANCE * np.abs(scores).max(axis=1))
    if PROBABILITIES not in export or PROBABILITIES not in checkpoint:
        return mask, None
    differences = np.abs(export[PROBABILITIES] - checkpoint[PROBABILITIES]).max(axis=1)
    return mask | ~(differences <= TOLERANCE), float(np.nan_to_num(differences).max())


def _has_same_weights(export: ComparedPolicy, checkpoint: ComparedPolicy) -> bool:
    """Either may lack the other's critic."""
    first, second = export.weight_digests, checkpoint.weight_digests
    return bool(first and second) and (first <= second or second <= first)


def _find_cause(export: ComparedPolicy, checkpoint: ComparedPolicy) -> Cause:
    if not _has_same_weights(export, checkpoint):
        return "other-weights"
    if checkpoint.normaliser and not export.normaliser and NO_NORMALISER_NOTE in export.agent.spec.pipeline:
        return "lost-normaliser"
    return "other-processing" if export.normaliser == checkpoint.normaliser else "other-normaliser"
