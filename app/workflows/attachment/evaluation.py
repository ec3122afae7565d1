"""Batch inference of a network on imported steps. The outputs go to temporary files, one per bundle."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rlvisitor.analysis.agents.attachment.actions import compute_recorded_ranges
from rlvisitor.analysis.agents.attachment.inputs import NetworkInput
from rlvisitor.analysis.agents.loaders import load_agent
from rlvisitor.analysis.core.agent_protocol import Agent, PolicyOutput
from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.attachment import (
    POLICY_ACTION,
    POLICY_MISMATCH,
    Attachment,
    MatchTotals,
    compute_action_errors,
)
from rlvisitor.analysis.core.episode import ACTIVATIONS
from rlvisitor.analysis.core.errors import VisitorError, format_error
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.analysis.envs.normaliser import Normaliser
from rlvisitor.app.workflows.attachment.imported_steps import (
    Block,
    ImportedSteps,
    get_block_step_count,
    iter_blocks,
    read_actions,
    read_inputs,
)
from rlvisitor.cache.episodes.format import ACTIONS
from rlvisitor.cache.episodes.reader import Episode

if TYPE_CHECKING:
    from rlvisitor.analysis.agents.attachment.conversion import FittedNetwork

FILES_DIRECTORY = "files"


@dataclass(frozen=True)
class Evaluation:
    """A network whose files and outputs are in `directory`. Unpickling it imports no torch."""

    spec: AgentSpec
    attachment: Attachment
    inputs: tuple[NetworkInput, ...]
    notices: tuple[str, ...]
    directory: Path

    def read_files(self) -> dict[str, bytes]:
        return {file.name: file.read_bytes() for file in (self.directory / FILES_DIRECTORY).iterdir()}

    def read_outputs(self, bundle_index: int) -> dict[str, Array]:
        """Return the signals, `POLICY_ACTION`, `POLICY_MISMATCH` and the recorded `ACTIONS` of a bundle."""
        with np.load(self.directory / f"{bundle_index}.npz") as arrays:
            return dict(arrays)


def evaluate_network(network: FittedNetwork, data: ImportedSteps, directory: Path, trust: bool) -> Evaluation:
    """Run `network` deterministically on every step of `data`, and write the results to `directory`."""
    spec, totals = network.spec, MatchTotals()
    ranges = compute_recorded_ranges(data.spec.action, spec.action)
    agent = load_agent(spec, network.files, trust)
    (directory / FILES_DIRECTORY).mkdir(parents=True)
    for name, content in network.files.items():
        (directory / FILES_DIRECTORY / name).write_bytes(content)
    for bundle_index, episodes in enumerate(data.iter_bundles()):
        blocks = [*_iter_outputs(agent, network, episodes)]
        outputs = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
        errors = compute_action_errors(outputs[POLICY_ACTION], outputs[ACTIONS], ranges)
        totals.add_errors(errors)
        outputs[POLICY_MISMATCH] = errors.max(axis=1)
        np.savez(directory / f"{bundle_index}.npz", allow_pickle=False, **outputs)
    attachment = Attachment(
        data=data.agent_id,
        inputs=tuple(source.key for item in network.inputs for source in item.sources),
        steps=totals.step_count,
        agreement=totals.agreement,
        action_error=None if ranges is None else totals.mean_error,
    )
    return Evaluation(spec, attachment, network.inputs, network.notices, directory)


def _iter_outputs(
    agent: Agent, network: FittedNetwork, episodes: Sequence[Episode]
) -> Iterator[dict[str, Array]]:
    normaliser, hidden_state = Normaliser.from_files(network.files), None
    step_count = 1 if network.spec.recurrent else get_block_step_count(network.inputs)
    for block in iter_blocks(episodes, step_count):
        states = read_inputs(network.inputs, block)
        is_continued = network.spec.recurrent and block[0][1][0] > 0
        observations = normaliser(states) if normaliser else states
        output = _run_agent(agent, observations, hidden_state if is_continued else None, block)
        hidden_state = output.hidden_state
        # A map of activations computes them when it needs them. They would be most of the stored data.
        signals = {name: rows for name, rows in output.signals.items() if name != ACTIVATIONS}
        yield signals | {POLICY_ACTION: output.actions, ACTIONS: read_actions(block)}


def _run_agent(agent: Agent, observations: Observation, hidden_state: object, block: Block) -> PolicyOutput:
    try:
        with np.errstate(invalid="ignore", over="ignore"):
            return agent.act(observations, hidden_state)
    except (RuntimeError, ValueError, IndexError) as error:
        raise VisitorError(
            f"the network fails on a batch that starts in {block[0][0].info.id} ({format_error(error)})."
        ) from error
