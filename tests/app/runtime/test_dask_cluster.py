"""A real Dask cluster on loopback: one worker with two threads, under a nanny that restarts it."""

import shutil
import socket
import sys

import psutil
import pytest
from distributed import Client, LocalCluster

from rlvisitor import VisitorError, Workspace
from rlvisitor.app.demos import DEMOS
from rlvisitor.app.runtime import dask_client
from rlvisitor.cache.store import Store
from tests.support.envs import Corridor, move_right
from tests.support.stored_agents import add_stump, snapshot_episodes


def create_local_cluster(worker_count, directory):
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=2,
        processes=True,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=str(directory),
    )


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        create_local_cluster(1, tmp_path_factory.mktemp("dask")) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_killed_worker_does_not_change_episodes(client, workspace, tmp_path, monkeypatch):
    local_workspace = Workspace(tmp_path / "local")
    local_workspace.record(add_stump(local_workspace), episodes=20, workers=1)
    [initial_pid] = client.run(lambda: psutil.Process().pid).values()
    stored_counts, task_counts, reads, read_files = [], [], [], Store.read_agent_files
    monkeypatch.setattr(Store, "read_agent_files", lambda *args: reads.append(args) or read_files(*args))

    def kill_worker_on_progress(message, _fraction):
        if message.startswith("Recorded"):
            stored_counts.append(len(workspace.store.load_catalog().agents[0].episodes))
            task_counts.append(len(client.cluster.scheduler.tasks))
            if len(stored_counts) == 5:
                psutil.Process(initial_pid).kill()

    workspace.progress = kill_worker_on_progress
    workspace.record(add_stump(workspace), episodes=20, scheduler=client.scheduler.address)
    assert snapshot_episodes(workspace) == snapshot_episodes(local_workspace)
    assert initial_pid not in client.run(lambda: psutil.Process().pid).values()
    assert (stored_counts, len(reads)) == ([*range(1, 21)], 1)
    assert max(task_counts) < 12


def test_cluster_episodes_match_local_episodes(client, workspace, tmp_path, run):
    sources = [run / "CartPole-v1.zip", DEMOS["mspacman"].directories[0]]
    options = {"episodes": 2, "seed": 7, "max_steps": 60, "greedy": False}
    agents = workspace.record(sources, workers=1, **options)
    shutil.copytree(workspace.store.root, tmp_path / "copy", ignore=shutil.ignore_patterns("*.zip"))
    copy = Workspace(tmp_path / "copy")
    copy.record([agent.id for agent in agents], scheduler=client.scheduler.address, **options)
    assert snapshot_episodes(copy) == snapshot_episodes(workspace)
    assert {"frames", "activations", "value"} <= snapshot_episodes(copy)[agents[1].episodes[1].id][1].keys()


def test_cluster_records_with_env_args_and_a_larger_step_cap(client, workspace):
    agent_id, env_args = add_stump(workspace), {"sutton_barto_reward": True}
    for max_steps in (45, None):
        [agent] = workspace.record(
            agent_id, episodes=2, max_steps=max_steps, env_args=env_args, scheduler=client.scheduler.address
        )
    [group] = agent.conditions
    assert (group.name, group.returns) == ("deterministic, sutton_barto_reward=True", [-1, -1])


@pytest.mark.parametrize(("version", "expected"), [("9.9", "has rlvisitor 9.9"), (None, "has no rlvisitor")])
def test_worker_version_mismatch_error_names_worker(client, workspace, tmp_path, version, expected):
    if version:
        (tmp_path / "rlvisitor-9.9.dist-info").mkdir()
        (tmp_path / "rlvisitor-9.9.dist-info" / "METADATA").write_text("Name: rlvisitor\nVersion: 9.9\n")
    [(worker, path)] = client.run(lambda: sys.path).items()
    client.run(lambda directory: setattr(sys, "path", [directory]), str(tmp_path))
    try:
        with pytest.raises(VisitorError, match=f"{worker} {expected}"):
            workspace.record(add_stump(workspace), scheduler=client.scheduler.address)
    finally:
        client.run(lambda: setattr(sys, "path", path))


def test_cluster_startup_errors_name_their_cause(workspace, tmp_path, run, monkeypatch):
    def assert_recording_fails(address, expected):
        with pytest.raises(VisitorError, match=expected):
            workspace.record(run, scheduler=address)

    monkeypatch.setattr(dask_client, "WORKER_TIMEOUT_SECONDS", 0)
    with create_local_cluster(0, tmp_path / "dask") as empty_cluster:
        assert_recording_fails(empty_cluster.scheduler_address, "has no workers")
    monkeypatch.setattr(dask_client, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}"
        assert_recording_fails(address, "Cannot reach a Dask scheduler")
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert_recording_fails(address, "pip install distributed")
        with pytest.raises(VisitorError, match="runs in this process"):
            workspace.record(move_right, Corridor, scheduler=address)
    assert not workspace.store.root.exists()


def test_stress_test_on_cluster_equals_local_one(client, tmp_path):
    sweeps = {"observation-noise": [0, 0.1], "tests.support.perturbation_wrappers.Faulty": [1]}
    reports, episodes = [], []
    for name, scheduler in (("local", None), ("cluster", client.scheduler.address)):
        workspace = Workspace(tmp_path / name, trust=True)
        reports.append(
            workspace.stress_test(add_stump(workspace), sweeps, episodes=1, workers=1, scheduler=scheduler)
        )
        episodes.append(snapshot_episodes(workspace))
    assert (reports[0], episodes[0]) == (reports[1], episodes[1])
    assert "the solver diverged" in reports[1].results[-1].error


def test_diagnosis_on_cluster_equals_local_one(client, tmp_path):
    results = []
    for name, scheduler in (("local", None), ("cluster", client.scheduler.address)):
        workspace = Workspace(tmp_path / name)
        options = {"experiments": "performance", "seconds": 6000, "workers": 1, "scheduler": scheduler}
        report = workspace.diagnose(add_stump(workspace), **options)
        results.append((report.experiments[0].sentence, snapshot_episodes(workspace)))
    assert results[0] == results[1]
    assert results[0][0].startswith("Over 100 episodes")
