"""Generators and the results of trainings survive the deletion of `derived`."""

import json
import shutil

import numpy as np
import pytest

from rlvisitor import VisitorError
from rlvisitor.analysis.core.catalog import AgentNotes
from rlvisitor.app.workflows.feedback.correction import load_correction_result
from rlvisitor.cache.repositories.generators import GeneratorFile
from rlvisitor.cache.repositories.training_progress import TrainingLog
from tests.support.files import snapshot_directory
from tests.support.stored_agents import add_stump, flip_byte

CORRECTION_ID = "lesson-5a51f0c2d931"


@pytest.mark.parametrize("route", ["read", "write", "merge", "read and merge"])
def test_format_2_generator_and_results_are_migrated(format_2, workspace, route):
    source, agent_id = format_2.workspace, format_2.expected["agent_ids"]["image"]
    legacy_path = source.store.root / "derived" / "generators-v1" / f"{agent_id}.npz"
    expected_arrays = {name: array.tobytes() for name, array in np.load(legacy_path).items()}
    expected_steps = json.loads(legacy_path.with_suffix(".json").read_text())["steps"]
    if "read" in route:
        source.agents()
    if route == "write":
        add_stump(source)
        assert not legacy_path.exists()
    if "merge" in route:
        before = snapshot_directory(source.store.root)
        added_counts = workspace.merge(source).added
        assert (added_counts["generator"], added_counts["result"], snapshot_directory(source.store.root)) == (
            1,
            2,
            before,
        )
        assert not workspace.merge(source).added
    store = (workspace if "merge" in route else source).store
    shutil.rmtree(store.root / "derived", ignore_errors=True)

    generator = GeneratorFile(store, agent_id)
    assert {name: array.tobytes() for name, array in generator.read_arrays().items()} == expected_arrays
    assert generator.read_recorded_steps() == expected_steps
    assert load_correction_result(store, CORRECTION_ID).lesson == CORRECTION_ID
    assert len([*store.root.glob("results/trainings/*.json")]) == 1


def test_deleting_the_owner_deletes_its_generator_or_result(format_2):
    workspace, agent = format_2.workspace, format_2.get_agent("image")
    workspace.store.delete_agent(agent.id)
    workspace.delete(CORRECTION_ID)
    assert GeneratorFile(workspace.store, agent.id).get_signature() is None
    assert load_correction_result(workspace.store, CORRECTION_ID) is None
    with pytest.raises(VisitorError, match="has no agent"):
        GeneratorFile(workspace.store, agent.id).write({"weight": np.ones(2)}, 5)
    assert not workspace.store.has_agent(agent.id)


def test_new_generator_and_training_log_are_outside_derived(workspace):
    generator = GeneratorFile(workspace.store, add_stump(workspace))
    generator.write({"weight": np.ones(2)}, 5)
    log, result = TrainingLog(workspace.store, AgentNotes()), AgentNotes(description="result")
    log.write(result)
    assert not (workspace.store.root / "derived").exists()
    assert (generator.read_arrays()["weight"].tolist(), log.read(AgentNotes)) == ([1, 1], result)
    log.reset()
    assert log.read(AgentNotes) is None


def test_corrupt_generator_is_reported(workspace):
    generator = GeneratorFile(workspace.store, add_stump(workspace))
    generator.write({"weight": np.ones(1000)}, 5)
    flip_byte(*workspace.store.root.glob("agents/*/generator-v1.npz"))
    with pytest.raises(VisitorError, match=r"generator-v1\.npz is corrupt\. Train it again"):
        generator.read_arrays()
