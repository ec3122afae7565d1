"""Recording finds the logs of real SB3 trainings, copies them, and refreshes them."""

import shutil

import pytest
from stable_baselines3 import A2C
from stable_baselines3.common.logger import configure

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs import worker
from rlvisitor.app.jobs.requests import RecordRequest
from rlvisitor.app.jobs.tasks import TaskResult
from rlvisitor.app.settings import Settings
from rlvisitor.app.workflows.recording import log_import
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions, collect_checkpoints
from rlvisitor.app.workflows.recording.log_search import limit_log_search
from rlvisitor.app.workflows.recording.stored_episodes import RecordingNotice
from rlvisitor.cache.repositories.run_scalars import RunScalarRepository
from tests.support.event_files import list_points, write_scalars


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Two seeds that share a `tensorboard_log`, and a run with a logger of its own."""
    root = tmp_path_factory.mktemp("project")
    for name in ("sweep/seed0", "sweep/seed1", "own/checkpoints"):
        (root / name).mkdir(parents=True)
    for seed, tensorboard_log in enumerate((str(root / "boards"), root / "boards")):
        model = A2C("MlpPolicy", "CartPole-v1", seed=seed, tensorboard_log=tensorboard_log)
        model.learn(20, log_interval=1).save(root / "sweep" / f"seed{seed}" / "model.zip")
    model = A2C("MlpPolicy", "CartPole-v1", seed=2)
    model.set_logger(configure(str(root / "own"), ["csv", "tensorboard"]))
    model.learn(20, log_interval=1).save(root / "own" / "checkpoints" / "model.zip")
    model.logger.close()
    return root


def list_log_directories(path, **options):
    checkpoints = collect_checkpoints([path], LoadOptions(**options))
    return [sorted({file.parent.name for file in checkpoint.log_files}) for checkpoint in checkpoints]


def test_each_seed_gets_its_own_tensorboard_directory(project, tmp_path):
    assert list_log_directories(project / "sweep") == [["A2C_1"], ["A2C_2"]]
    assert list_log_directories(project / "sweep/seed1/model.zip") == [["A2C_2"]]
    shutil.copytree(project, tmp_path / "copy")
    [checkpoint] = collect_checkpoints([tmp_path / "copy/sweep/seed0"], LoadOptions())
    assert [file.parent for file in checkpoint.log_files] == [tmp_path / "copy/boards/A2C_1"]


def test_named_directory_must_identify_its_runs(project, tmp_path):
    for name in ("seed0", "seed1"):
        write_scalars(tmp_path / "mirror" / name, [(1, 1)])
    assert list_log_directories(project / "sweep", logs=tmp_path / "mirror") == [
        ["A2C_1", "seed0"],
        ["A2C_2", "seed1"],
    ]
    for path, logs, message in (
        ("sweep", tmp_path / "mirror" / "seed0", "not clear which run"),
        ("own", tmp_path / "mirror", "not clear which run"),
        ("own", project / "sweep" / "seed0", "holds no event file"),
        ("own", tmp_path / "missing", "must be a readable directory"),
    ):
        with pytest.raises(VisitorError, match=message):
            list_log_directories(project / path, logs=logs)


def test_job_searches_only_where_pages_may_read(project, tmp_path, monkeypatch):
    def run_task(workspace, request):
        return TaskResult(str(list_log_directories(request.sources[0])))

    monkeypatch.setattr(worker, "run_task", run_task)
    for name in ("exit_with_parent", "skip_gc_at_exit"):
        monkeypatch.setattr(worker, name, lambda *_: None)
    monkeypatch.setattr(worker.psutil.Process, "nice", lambda *_: None)
    for directory, expected in ((project, "[['A2C_1']]"), (project / "sweep", "[[]]")):
        queue = DashboardContext(
            Settings(workspace=tmp_path / "w", cache=tmp_path, folders=[directory])
        ).job_queue
        job = queue.submit(RecordRequest(sources=(str(project / "sweep/seed0"),)), "")
        queue.claim()
        worker.run_job(str(tmp_path / "w"), str(queue.directory), job.id)
        assert queue.get(job.id).message == expected


def test_recording_copies_logs_once(project, workspace, tmp_path):
    write_scalars(tmp_path / "elsewhere", [(5, 0.5)], "extra")
    [agent] = workspace.record(project / "own", "CartPole-v1", episodes=1, logs=tmp_path / "elsewhere")
    repository, run_id = RunScalarRepository(workspace.store), agent.run_id
    assert repository.read_series(run_id, "time/fps").steps.tolist() == [5, 10, 15, 20]
    write_scalars(tmp_path / "elsewhere", [(5, 0.5), (6, 1.5)], "extra")
    workspace.record(agent, episodes=1, logs=[tmp_path / "elsewhere"])
    shutil.rmtree(tmp_path / "elsewhere")
    assert list_points(repository.read_series(run_id, "extra")) == [(5, 0.5), (6, 1.5)]


def test_import_reads_only_changes_and_keeps_what_became_unreadable(workspace, tmp_path, monkeypatch):
    write_scalars(directory := tmp_path / "run", [(1, 1)])
    (directory / "progress.csv").write_text("step,x\n1,2\n")
    assert log_import.import_log_files(workspace.store, "run", directory.iterdir())
    kinds, read_source = [], log_import.read_source
    monkeypatch.setattr(
        log_import, "read_source", lambda source, *_, **__: kinds.append(source.kind) or read_source(source)
    )
    (directory / "progress.csv").write_text("a,b\n")
    with pytest.warns(RecordingNotice, match=r"progress.csv was not read: .* a step column"):
        assert not log_import.import_log_files(workspace.store, "run", directory.iterdir())
    assert kinds == ["progress"]
    assert RunScalarRepository(workspace.store).list_names("run") == ["loss", "step", "x"]


def import_text(workspace, path, text, name):
    """Write and import a log twice, and return the points of its scalar `name`."""
    for _ in range(2):
        path.write_text(text)
        log_import.import_log_files(workspace.store, "run", path.parent.glob("*.csv"))
    return list_points(RunScalarRepository(workspace.store).read_series("run", name))


def test_overwritten_progress_file_continues_its_stored_points(workspace, tmp_path):
    for text, expected in (
        ("step,x\n1,1\n2,2\n", [(1, 1), (2, 2)]),
        ("step,x,y\n1,1,\n2,2,\n3,3,0\n", [(1, 1), (2, 2), (3, 3)]),
        ("step,x,y\n1,1,\n", [(1, 1), (2, 2), (3, 3)]),
        ("step,x\n3,7\n", [(1, 1), (2, 2), (3, 3), (3, 7)]),
        ("step,x\n3,7\n4,8\n", [(1, 1), (2, 2), (3, 3), (3, 7), (4, 8)]),
        ("step,x\n1,9\n", [(1, 1), (2, 2), (3, 3), (3, 7), (4, 8), (1, 9)]),
    ):
        assert import_text(workspace, tmp_path / "progress.csv", text, "x") == expected
    assert list_points(RunScalarRepository(workspace.store).read_series("run", "y")) == [(3, 0)]


def test_monitor_episodes_are_neither_lost_nor_repeated(workspace, tmp_path):
    def import_returns(name, rows):
        points = import_text(workspace, tmp_path / f"{name}.monitor.csv", f"r,l,t\n{rows}", "monitor/return")
        return [value for _, value in points]

    assert import_returns(0, "1,1,1\n3,1,3\n") == [1, 3]
    assert import_returns(1, "2,1,2\n") == [1, 2, 3]
    (tmp_path / "1.monitor.csv").unlink()
    assert import_returns(0, "1,1,1\n3,1,3\n") == [1, 2, 3]
    assert import_returns(0, "5,1,1\n") == [1, 2, 3, 5]


def test_truncated_event_file_keeps_its_stored_points(workspace, tmp_path):
    for points in ([(1, 1), (2, 2)], [(1, 1)]):
        log_import.import_log_files(workspace.store, "run", [write_scalars(tmp_path / "tb", points)])
    assert list_points(RunScalarRepository(workspace.store).read_series("run", "loss")) == [(1, 1), (2, 2)]


@pytest.mark.usefixtures("in_process_pool")
def test_run_remembers_its_named_logs_and_a_job_reads_only_readable_files(project, workspace, tmp_path):
    def record_points(**options):
        [agent] = workspace.record(directory, "CartPole-v1", episodes=1, frames=False, **options)
        return list_points(RunScalarRepository(workspace.store).read_series(agent.run_id, "extra"))

    directory = shutil.copytree(project / "own", tmp_path / "own")
    write_scalars(tmp_path / "elsewhere", [(5, 0.5)], "extra")
    assert record_points(logs=tmp_path / "elsewhere") == [(5, 0.5)]
    write_scalars(tmp_path / "elsewhere", [(6, 1.5)], "extra", start_time=2000.0)
    (tmp_path / "private.json").write_text('{"private_value": 1}')
    for parent in (directory, directory / "checkpoints"):
        (parent / "config.json").symlink_to(tmp_path / "private.json")
    with limit_log_search([directory.resolve()]):
        assert record_points() == [(5, 0.5)]
    assert "private_value" not in workspace.runs()[0].runs[0].hyperparameters
    assert record_points() == [(5, 0.5), (6, 1.5)]
    assert "private_value" in workspace.runs()[0].runs[0].hyperparameters


def test_file_that_is_read_while_it_is_rewritten_is_no_new_version(workspace, tmp_path, monkeypatch):
    def read_during_rewrite(source, *_, **__):
        content = read_source(source)
        path.write_text("step,x,y\n1,1,\n2,2,\n3,3,0\n")
        return content

    path, read_source = tmp_path / "progress.csv", log_import.read_source
    import_text(workspace, path, "step,x\n1,1\n2,2\n", "x")
    monkeypatch.setattr(log_import, "read_source", read_during_rewrite)
    path.write_text("step,x,y\n1,1,\n,9\n")
    assert [log_import.import_log_files(workspace.store, "run", [path]) for _ in range(2)] == [False, True]
    assert RunScalarRepository(workspace.store).read_series("run", "x").values.tolist() == [1, 2, 3]
