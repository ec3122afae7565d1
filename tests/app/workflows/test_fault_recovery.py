"""Recovery from killed processes, a full disk and corrupt files, with errors that name the cause."""

import random
import shutil
import subprocess
import sys
import time
import zipfile
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.core.errors import DamageWarning
from rlvisitor.app.jobs.job_queue import JobQueue
from rlvisitor.app.jobs.requests import RecordRequest
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import record_agent_in_process
from rlvisitor.cache.derived.directory import DerivedDirectory
from rlvisitor.cache.episodes.reader import EpisodeFile
from rlvisitor.cache.io import atomic
from tests.support.browser import COMMAND
from tests.support.envs import Dot, create_linear_policy, move_right
from tests.support.files import snapshot_directory
from tests.support.stored_agents import (
    add_stump,
    flip_byte,
    get_episode_path,
    snapshot_episodes,
    truncate_file,
)

pytestmark = pytest.mark.filterwarnings("ignore::rlvisitor.analysis.core.errors.DamageWarning")


def record_stump(workspace, episodes=3):
    record_agent_in_process(
        workspace.store, add_stump(workspace), RecordOptions(episodes=episodes, frames=False), False
    )
    return workspace.agents()[0]


@contextmanager
def limit_file_size(size):
    """Make writes beyond `size` bytes of a file fail as on a full disk. Python ignores SIGXFSZ."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def make_supervisor_command(request, workspace, queue_directory):
    """Queue `request`, and return the command of the supervisor process that a server would start."""
    JobQueue(queue_directory, 1).submit(request, "")
    script = "import sys, pathlib; from rlvisitor.app.jobs.supervisor import JobQueue, run_queued_jobs\n"
    script += "run_queued_jobs(JobQueue(pathlib.Path(sys.argv[1]), 1), sys.argv[2])"
    return [sys.executable, "-P", "-c", script, queue_directory, workspace.store.root]


@pytest.mark.parametrize("killed_process", ["command", "workers", "supervisor"])
def test_killed_recording_keeps_finished_episodes(workspace, tmp_path, killed_process):
    rng, agent = random.Random(killed_process), add_stump(workspace)
    command = [*COMMAND, "record", agent, "--episodes", "3000", "--no-frames", "--workers", "1"]
    command += ["--workspace", workspace.store.root]
    if killed_process == "supervisor":
        request = RecordRequest(
            sources=(agent,), options=RecordOptions(episodes=3000, frames=False, workers=1)
        )
        command = make_supervisor_command(request, workspace, tmp_path / "jobs")
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        min_episode_count = rng.randint(1, 10)
        while len(finished_episodes := snapshot_episodes(workspace)) < min_episode_count:
            assert process.poll() is None
            time.sleep(0.02)
        time.sleep(rng.uniform(0, 0.05))
        parent = psutil.Process(process.pid)
        workers = [child for child in parent.children() if "LokyProcess" in " ".join(child.cmdline())]
        [target_process] = workers if killed_process == "workers" else [parent]
        target_process.kill()
        # The pipe closes when the last descendant has ended.
        stderr = process.communicate()[1].decode()
    assert ("Error: A worker process died" in stderr, "Traceback" in stderr) == (
        killed_process == "workers",
        False,
    )
    stored_episodes = snapshot_episodes(workspace)
    assert len(stored_episodes) < 3000
    assert (
        {episode_id: stored_episodes[episode_id] for episode_id in finished_episodes},
        workspace.store.load_catalog().load_errors,
    ) == (
        finished_episodes,
        (),
    )
    assert len(record_stump(workspace, len(stored_episodes) + 1).episodes) == len(stored_episodes) + 1


@pytest.mark.parametrize("size", [0, 300, 1500])
def test_full_disk_raises_and_changes_nothing(workspace, tmp_path, size):
    agent, other = record_stump(workspace), Workspace(tmp_path / "other")
    record_stump(other, 4)
    before = snapshot_directory(tmp_path)
    for write in (
        lambda: record_stump(workspace, 4),
        lambda: workspace.merge(other),
        lambda: workspace.embed(method="pca"),
        lambda: workspace.export(tmp_path / "steps.parquet"),
        lambda: workspace.describe(agent.id, "long " * 400),
        lambda: workspace.labels.add("a", {agent.episodes[0].id: [(0, 1)]}, "long " * 400),
    ):
        with pytest.raises(VisitorError, match="The disk is full"), limit_file_size(size):
            write()
    after = {
        path: data
        for path, data in snapshot_directory(tmp_path).items()
        if not {"derived", ".lock", ".runs.lock"} & {*path.parts}
    }
    assert after == before
    with limit_file_size(size):
        assert len(workspace.steps()) == agent.steps


def test_full_disk_during_episode_leaves_no_temp_file(workspace):
    with pytest.raises(VisitorError, match="The disk is full") as error_info, limit_file_size(3000):
        workspace.record(move_right, Dot, episodes=1, max_steps=1500)
    assert str(workspace.store.root) in str(error_info.value)
    assert (workspace.agents(), [*workspace.store.staging.directory.iterdir()]) == ([], [])


@pytest.mark.parametrize(
    ("method_name", "member"),
    [
        ("agents", None),
        ("steps", "steps.parquet"),
        ("embed", "observation/0.zst"),
        ("findings", "actions/0.zst"),
        ("report", "observation/0.zst"),
    ],
)
def test_corrupt_episode_is_excluded_until_recorded_again(workspace, tmp_path, member, method_name):
    agent, expected_episodes = record_stump(workspace), snapshot_episodes(workspace)
    path = get_episode_path(workspace, agent.episodes[1])
    flip_byte(path, member) if member else truncate_file(path)
    arguments = {"embed": {"method": "pca"}, "report": {"out": tmp_path / "report.html"}}.get(method_name, {})
    with pytest.warns(DamageWarning, match=f"{path.name} is corrupt"):
        getattr(Workspace(workspace.store.root), method_name)(**arguments)
    assert method_name != "report" or 'id="figure-0"' in arguments["out"].read_text(encoding="utf-8")
    assert {*workspace.steps()["episode"]} == {agent.episodes[0].id, agent.episodes[2].id}
    record_stump(workspace)
    assert (snapshot_episodes(workspace), workspace.store.load_catalog().load_errors) == (
        expected_episodes,
        (),
    )


def test_truncated_episode_can_be_deleted(workspace):
    info = record_stump(workspace).episodes[0]
    truncate_file(get_episode_path(workspace, info))
    workspace.delete(info.id)
    assert workspace.store.load_catalog().load_errors == ()


def test_flipped_byte_is_harmless_or_raises_visitor_error(workspace):
    def read_episode():
        file = EpisodeFile(episode)
        return file.infos, [np.asarray(array).tobytes() for array in (file.arrays | file.scalars).values()]

    def read_derived():
        if (arrays := derived_directory.read_arrays("a.npz")) is None:
            raise VisitorError(derived_directory.get_path("a.npz"))
        return {name: array.tolist() for name, array in arrays.items()}

    episode, derived_directory = (
        get_episode_path(workspace, record_stump(workspace, 1).episodes[0]),
        DerivedDirectory(workspace.store),
    )
    derived_directory.write_arrays("a.npz", {"a": np.arange(3), "b": np.ones(2)})
    for path, read in ((episode, read_episode), (derived_directory.get_path("a.npz"), read_derived)):
        data, expected = path.read_bytes(), read()
        # Flip every byte of the central directory, which has no checksum, and a sample of the rest.
        directory_offset = zipfile.ZipFile(path).start_dir
        for offset in [*range(0, directory_offset, 23), *range(directory_offset, len(data))]:
            path.write_bytes(data[:offset] + bytes([data[offset] ^ 0xFF]) + data[offset + 1 :])
            try:
                assert read() == expected
            except VisitorError as error:
                assert path.name in str(error)


@pytest.mark.parametrize("corrupt", [flip_byte, truncate_file, lambda path: path.unlink()])
def test_corrupt_weights_are_reported_and_restored_by_recording(workspace, corrupt):
    def record():
        return workspace.record(
            create_linear_policy(0, 0, 1, 1.0), "CartPole-v1", episodes=1, max_steps=9, name="line"
        )[0]

    agent = record()
    corrupt(workspace.store.root / "agents" / agent.id / "files" / "weights.npz")
    with pytest.raises(VisitorError, match=rf"{agent.id}.*weights\.npz is (corrupt|missing)"):
        workspace.layers(agent.id)
    assert len(workspace.steps()) == 9
    assert (record().id, workspace.store.load_catalog().load_errors) == (agent.id, ())
    assert workspace.layers(agent.id)


def test_corrupt_agent_spec_is_reported_and_restored_with_episodes(workspace):
    agent = record_stump(workspace)
    flip_byte(workspace.store.root / "agents" / agent.id / "agent.json")
    with pytest.warns(DamageWarning, match=r"agent\.json is corrupt"), pytest.raises(VisitorError):
        workspace.highlights(agent.id)
    add_stump(workspace)
    assert workspace.agents()[0].episodes == agent.episodes


def test_derived_directory_can_be_deleted_during_write(workspace, monkeypatch):
    def publish_after_deletion(temp_path, target):
        shutil.rmtree(workspace.store.root / "derived", ignore_errors=True)
        publish(temp_path, target)

    agent, publish = record_stump(workspace), atomic.publish_path
    with monkeypatch.context() as patch:
        patch.setattr(atomic, "publish_path", publish_after_deletion)
        workspace.embed(method="pca")
    assert workspace.steps()["x"].count() == agent.steps


def test_derived_files_are_recomputed_after_corruption_or_deletion(workspace):
    record_stump(workspace)
    workspace.embed(method="pca")
    steps, findings, decision_points = workspace.steps(), workspace.findings(), workspace.decisions()
    derived_directory = workspace.store.root / "derived"
    for corrupt in (flip_byte, truncate_file, None):
        for path in snapshot_directory(derived_directory) if corrupt else ():
            corrupt(path)
        if corrupt is None:
            shutil.rmtree(derived_directory)
        assert (workspace.findings(), workspace.decisions()) == (findings, decision_points)
        assert workspace.steps().equals(steps)


def test_steps_load_despite_corrupt_embedding_and_labels(workspace):
    agent, embedding = record_stump(workspace), workspace.embed(method="pca")
    workspace.labels.add("a", {agent.episodes[0].id: [(0, 1)]})
    for path in [*workspace.store.root.glob("maps/*"), *workspace.store.root.glob("labels/*.json")]:
        truncate_file(path)
    with pytest.warns(match=rf"{embedding.id}\.json is corrupt"), pytest.warns(match=r"1\.json is corrupt"):
        assert len(workspace.steps()) == agent.steps
    workspace.delete(embedding.id)
    assert workspace.store.load_catalog().load_errors == ()


def test_write_fails_if_format_was_upgraded_while_open(workspace):
    record_stump(workspace)
    (workspace.store.root / "workspace.json").write_text('{"rlvisitor_format": 4}')
    before = snapshot_directory(workspace.store.root)
    with pytest.raises(VisitorError, match="has format 4"):
        workspace.record(move_right, Dot, episodes=1, max_steps=2)
    assert snapshot_directory(workspace.store.root) == before
