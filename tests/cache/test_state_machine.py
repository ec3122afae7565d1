"""Record, import, label, delete and merge against a model, with SIGKILL at arbitrary writes."""

import shutil
import sys
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import event, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from rlvisitor import Workspace
from tests.support import interruption as operations
from tests.support.interruption import run_until_write
from tests.support.stored_agents import snapshot_episodes

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL and a fork server"),
    pytest.mark.filterwarnings("ignore:Already imported", "ignore:Label "),
    pytest.mark.filterwarnings("error::rlvisitor.analysis.core.errors.DamageWarning"),
]

RECORDED, IMPORTED = "stump", ("ada", "bob", "cy")
SEED_COUNT, MAX_LENGTH, IMPORTED_LENGTH = 3, 9, 3
WORKSPACE_INDICES = st.integers(0, 1)
KILL_POINTS = st.lists(st.sampled_from(range(40)), max_size=2)


def write_csv(path):
    rows = [
        f"{agent},{episode},{100 * index + 10 * episode + t},{t % 2},1\n"
        for index, agent in enumerate(IMPORTED)
        for episode in range(2)
        for t in range(IMPORTED_LENGTH)
    ]
    path.write_text("agent,episode,state,action,reward\n" + "".join(rows))
    return path


def index_episodes(workspace):
    """Key each episode by its agent's name and its seed or name, which unlike ids the model can predict."""
    pairs = [
        ((agent.spec.name, info.name or info.seed), info)
        for agent in workspace.agents()
        for info in agent.episodes
    ]
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def read_steps(workspace, info):
    episode = workspace.episode(info.id)
    columns = episode.observations[:-1], episode.actions, episode.rewards
    return [*zip(*(column.tolist() for column in columns), strict=True)]


@dataclass
class Model:
    agents: set = field(default_factory=set)
    lengths: dict = field(default_factory=dict)
    labels: set = field(default_factory=set)
    """Tuples of a name, an episode's key and a step, on episodes that were not deleted since."""

    def remove_episodes(self, keys):
        self.lengths = {key: length for key, length in self.lengths.items() if key not in keys}
        self.labels = {label for label in self.labels if label[1] not in keys}


class WorkspaceMachine(RuleBasedStateMachine):
    def __init__(self, csv_path, expected_steps, killed_operations):
        super().__init__()
        self.csv_path, self.expected_steps, self.killed_operations = (
            csv_path,
            expected_steps,
            killed_operations,
        )
        self.directory = TemporaryDirectory(dir=csv_path.parent)
        self.roots = [Path(self.directory.name, name) for name in ("first", "second")]
        self.models = [Model(), Model()]
        self.all_labels = set()

    def teardown(self):
        self.directory.cleanup()

    def read_state(self, workspace_index):
        """Check that the workspace opens without corruption and holds only expected steps and labels."""
        workspace = Workspace(self.roots[workspace_index])
        infos = index_episodes(workspace)
        for key, info in infos.items():
            assert read_steps(workspace, info) == self.expected_steps[key][: info.length]
        labels = {
            (label.name, key, t)
            for label in workspace.labels
            for key, info in infos.items()
            for start, end in label.steps.get(info.id, ())
            for t in range(start, end)
        }
        assert labels <= self.all_labels
        agents = {agent.spec.name for agent in workspace.agents()}
        assert len(agents) == len(workspace.agents())
        return Model(agents, {key: info.length for key, info in infos.items()}, labels)

    def apply_operation(self, workspace_index, expected, kill_points, operation, *arguments):
        """Interrupt `operation` at each kill point, then run it to its end."""
        before = self.models[workspace_index]
        for write_index in kill_points:
            if run_until_write(write_index, operation, self.roots[workspace_index], *arguments):
                self.killed_operations.add(operation)
                event(f"killed {operation.__name__}")
            state = self.read_state(workspace_index)
            assert before.agents & expected.agents <= state.agents <= before.agents | expected.agents
            assert before.labels & expected.labels <= state.labels
            for key in self.expected_steps:
                assert state.lengths.get(key) in (before.lengths.get(key), expected.lengths.get(key))
        operation(Workspace(self.roots[workspace_index]), *arguments)
        state = self.read_state(workspace_index)
        assert (state.agents, state.lengths) == (expected.agents, expected.lengths)
        assert state.labels >= expected.labels
        self.models[workspace_index] = expected

    @initialize(kill_points=KILL_POINTS)
    def create_workspaces(self, kill_points):
        self.record_episodes(0, 0, 2, 6, kill_points)
        self.import_file(1, kill_points)

    @rule(
        workspace_index=WORKSPACE_INDICES,
        seed=st.integers(0, SEED_COUNT - 2),
        episode_count=st.integers(1, 2),
        max_steps=st.sampled_from([3, 6, MAX_LENGTH]),
        kill_points=KILL_POINTS,
    )
    def record_episodes(self, workspace_index, seed, episode_count, max_steps, kill_points):
        expected = deepcopy(self.models[workspace_index])
        expected.agents.add(RECORDED)
        for key in [(RECORDED, seed + offset) for offset in range(episode_count)]:
            expected.lengths[key] = max(max_steps, expected.lengths.get(key, 0))
        self.apply_operation(
            workspace_index, expected, kill_points, operations.record_episodes, seed, episode_count, max_steps
        )

    @rule(workspace_index=WORKSPACE_INDICES, kill_points=KILL_POINTS)
    def import_file(self, workspace_index, kill_points):
        expected = deepcopy(self.models[workspace_index])
        new_agents = {*IMPORTED} - expected.agents
        expected.lengths |= {key: IMPORTED_LENGTH for key in self.expected_steps if key[0] in new_agents}
        expected.agents |= new_agents
        self.apply_operation(workspace_index, expected, kill_points, operations.import_file, self.csv_path)

    @rule(
        workspace_index=WORKSPACE_INDICES, name=st.sampled_from("xy"), data=st.data(), kill_points=KILL_POINTS
    )
    def label_step(self, workspace_index, name, data, kill_points):
        if infos := index_episodes(Workspace(self.roots[workspace_index])):
            key = data.draw(st.sampled_from(sorted(infos)))
            t = data.draw(st.integers(0, infos[key].length - 1))
            expected = deepcopy(self.models[workspace_index])
            expected.labels.add((name, key, t))
            self.all_labels.add((name, key, t))
            self.apply_operation(
                workspace_index, expected, kill_points, operations.label_step, name, infos[key].id, t
            )

    @rule(
        workspace_index=WORKSPACE_INDICES, delete_agent=st.booleans(), data=st.data(), kill_points=KILL_POINTS
    )
    def delete_item(self, workspace_index, delete_agent, data, kill_points):
        if infos := index_episodes(Workspace(self.roots[workspace_index])):
            key = data.draw(st.sampled_from(sorted(infos)))
            expected = deepcopy(self.models[workspace_index])
            expected.remove_episodes(
                {other for other in infos if other[0] == key[0]} if delete_agent else {key}
            )
            expected.agents -= {key[0]} if delete_agent else set()
            item_id = infos[key].agent if delete_agent else infos[key].id
            self.apply_operation(workspace_index, expected, kill_points, operations.delete_item, item_id)

    @rule(workspace_index=WORKSPACE_INDICES, kill_points=KILL_POINTS)
    def merge_workspace(self, workspace_index, kill_points):
        expected, source = deepcopy(self.models[workspace_index]), self.models[1 - workspace_index]
        for key, length in source.lengths.items():
            # A bundle that the target has keeps its own deletions.
            if key[0] == RECORDED or key[0] not in expected.agents:
                expected.lengths[key] = max(length, expected.lengths.get(key, 0))
        expected.agents |= source.agents
        expected.labels |= {label for label in source.labels if label[1] in expected.lengths}
        self.apply_operation(
            workspace_index,
            expected,
            kill_points,
            operations.merge_workspace,
            self.roots[1 - workspace_index],
        )


@pytest.fixture
def csv_path(workspace, tmp_path):
    """Also fills `workspace` with every episode at its full length."""
    operations.record_episodes(workspace, 0, SEED_COUNT, MAX_LENGTH)
    operations.import_file(workspace, path := write_csv(tmp_path / "log.csv"))
    return path


def test_workspaces_follow_the_model(workspace, csv_path):
    expected_steps = {key: read_steps(workspace, info) for key, info in index_episodes(workspace).items()}
    killed_operations = set()
    run_state_machine_as_test(
        lambda: WorkspaceMachine(csv_path, expected_steps, killed_operations),
        settings=settings(max_examples=20, stateful_step_count=12),
    )
    assert len(killed_operations) == 5


def test_merge_killed_at_every_write_reaches_the_same_state(workspace, csv_path, tmp_path):
    workspace.delete(workspace.agents()[1].episodes[0].id)
    template, root = Workspace(tmp_path / "template"), tmp_path / "target"
    operations.record_episodes(template, 0, 1, 3)
    for write_index in count():
        shutil.copytree(template.store.root, root)
        is_killed = run_until_write(write_index, operations.merge_workspace, root, workspace.store.root)
        assert not Workspace(root).merge(workspace).skipped
        assert snapshot_episodes(Workspace(root)) == snapshot_episodes(workspace)
        shutil.rmtree(root)
        if not is_killed:
            break
    assert write_index > 20
