import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import Executor, Future
from contextlib import contextmanager

import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.logger import configure

from rlvisitor import VisitorError
from rlvisitor.analysis.core.progress import ignore_progress
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.requests import load_request
from rlvisitor.app.jobs.tasks import run_task
from rlvisitor.app.pages.runs.follow import submit_following
from rlvisitor.app.settings import Settings
from rlvisitor.app.workflows.recording import directory_watcher, following, stored_agents
from rlvisitor.app.workflows.recording.checkpoint_follower import (
    CheckpointFollower,
    FollowTarget,
)
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions
from rlvisitor.app.workflows.recording.following import FollowWarning, poll_followers
from rlvisitor.app.workflows.recording.log_search import limit_log_search
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_episodes import RecordingNotice
from tests.support.files import rewrite_zip
from tests.support.policy_files import build_mlp
from tests.support.polling import wait_until

ENV = "CartPole-v1"
OPTIONS = {"episodes": 1, "max_steps": 3, "frames": False}


class InlinePool(Executor):
    """A stand-in for the worker pool, which counts its starts and conversions."""

    def __init__(self):
        self.start_count, self.converted_names, self.on_start = 0, [], lambda: None

    def submit(self, function, *arguments):
        if file := getattr(arguments[0], "file", None):
            self.converted_names.append(file.name)
        future = Future()
        try:
            future.set_result(function(*arguments))
        except VisitorError as error:
            future.set_exception(error)
        return future

    @contextmanager
    def open(self, *_):
        self.start_count += 1
        self.on_start()
        yield self


@pytest.fixture(scope="module")
def zips(tmp_path_factory):
    """The zips of one training, by step."""
    directory = tmp_path_factory.mktemp("zips")
    model = PPO("MlpPolicy", ENV, n_steps=8, batch_size=8, n_epochs=1, seed=0).learn(8)
    for step in (8, 16, 24):
        model.num_timesteps = step
        model.policy.action_net.bias.data += 1
        model.save(directory / f"{step}.zip")
    return {step: directory / f"{step}.zip" for step in (8, 16, 24)}


@pytest.fixture
def pool(monkeypatch):
    pool = InlinePool()
    monkeypatch.setattr(stored_agents, "open_worker_pool", pool.open)
    monkeypatch.setattr(directory_watcher, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(following, "POLL_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(following, "SLEEP_FACTOR", 0)
    return pool


@pytest.fixture
def sweep(tmp_path):
    return tmp_path / "sweep"


@pytest.fixture
def save_zip(zips, sweep):
    def save(step, name=None, run="seed0"):
        (sweep / run).mkdir(parents=True, exist_ok=True)
        return shutil.copyfile(zips[step], sweep / run / (name or f"rl_model_{step}_steps.zip"))

    return save


@pytest.fixture
def follower(workspace, sweep, pool):
    target = FollowTarget(sweep, RecordOptions(**OPTIONS), LoadOptions(env=ENV))
    return CheckpointFollower(workspace.store, target, ignore_progress, trust=False)


def list_steps(workspace):
    return [agent.spec.training_step for agent in workspace.agents() if agent.episodes]


def list_logged_steps(workspace):
    return [series.steps.tolist() for series in workspace.metric_series() if series.name == "time/fps"]


def test_each_checkpoint_and_run_is_recorded_once(workspace, follower, pool, save_zip, sweep):
    assert not follower.poll_changes()
    save_zip(8)
    assert follower.poll_changes() and not follower.poll_changes()
    for step_count in (1, 2):
        (sweep / "seed0/progress.csv").write_text("time/total_timesteps,time/fps\n" + "8,1\n" * step_count)
        assert poll_followers(workspace.store, [follower]) and list_logged_steps(workspace) == [
            [8] * step_count
        ]
    assert pool.start_count == 1
    save_zip(16), save_zip(24, run="seed1")
    follower.poll_changes()
    assert [agent.spec.run for agent in workspace.agents()] == ["PPO seed0", "PPO seed0", "PPO seed1"]
    assert (list_steps(workspace), len(pool.converted_names), pool.start_count) == ([8, 16, 24], 3, 2)


def test_state_dicts_are_followed_until_a_trial_decides(workspace, sweep, pool):
    load_options = LoadOptions(env=ENV, env_args={"max_episode_steps": 20}, outputs="logits")
    target = FollowTarget(sweep, RecordOptions(**OPTIONS), load_options)
    follower = CheckpointFollower(workspace.store, target, ignore_progress, trust=False)
    sweep.mkdir()
    state = {key: tensor * 0 for key, tensor in build_mlp(4, 2, 2).state_dict().items()}
    torch.save(state, sweep / "model_8.pt")
    with pytest.warns(RecordingNotice) as notices:
        follower.poll_changes()
        # The first unit steers, unless the second outweighs it. Only tanh prevents that.
        state["0.weight"][0], state["0.bias"][1] = torch.tensor([0.1, 0.3, 3.0, 1.0]), 20
        state["2.weight"][1], state["2.bias"][1] = torch.ones(2), -1
        torch.save(state, sweep / "model_16.pt")
        follower.poll_changes()
    assert list_steps(workspace) == [8, 16]
    assert ["Activation relu" in agent.spec.pipeline for agent in workspace.agents()] == [True, False]
    assert any("model_16.pt rejects the settings" in str(notice.message) for notice in notices)
    target = target._replace(load_options=load_options.model_copy(update={"activation": "tanh"}))
    CheckpointFollower(workspace.store, target, ignore_progress, trust=False).poll_changes()
    assert list_steps(workspace) == [8, 8, 16]


def test_recently_changed_file_is_not_read(workspace, follower, save_zip, monkeypatch):
    monkeypatch.setattr(directory_watcher, "SETTLE_SECONDS", 1e6)
    save_zip(8)
    assert follower.poll_changes() and follower.poll_changes() and list_steps(workspace) == []
    monkeypatch.setattr(directory_watcher, "SETTLE_SECONDS", 0)
    follower.poll_changes()
    assert list_steps(workspace) == [8]


def test_bad_files_are_skipped_until_they_change(workspace, follower, pool, save_zip):
    save_zip(8)
    (path := save_zip(16)).write_bytes(path.read_bytes()[:5000])
    rewrite_zip(save_zip(24, "other.zip"), data="{")
    with pytest.warns(RecordingNotice) as warning_records:
        follower.poll_changes()
        rewrite_zip(save_zip(24), **{"policy.pth": b"not weights"})
        follower.poll_changes()
        save_zip(16)
        follower.poll_changes()
    assert (
        list_steps(workspace),
        len({str(item.message) for item in warning_records}),
        pool.start_count,
    ) == ([8, 16], 3, 3)
    save_zip(24)
    with pytest.warns(RecordingNotice, match="other.zip"):
        follower.poll_changes()
    assert (list_steps(workspace), [file.name for file in follower.problems]) == ([8, 16, 24], ["other.zip"])


def test_best_model_that_is_rewritten_during_conversion_keeps_its_own_step(
    workspace, follower, pool, save_zip
):
    save_zip(8, "best_model.zip")
    follower.poll_changes()
    save_zip(16, "best_model.zip")
    pool.on_start = lambda: save_zip(24, "best_model.zip")
    follower.poll_changes()
    pool.on_start = lambda: None
    follower.poll_changes()
    assert list_steps(workspace) == [8, 24]


def test_stored_checkpoints_gain_only_missing_episodes(workspace, pool, save_zip, sweep):
    save_zip(8), save_zip(8, "best_model.zip")
    workspace.record(sweep, ENV, **OPTIONS)
    pool.converted_names, pool.start_count = [], 0
    assert len(workspace.record(sweep, ENV, follow=True, idle_timeout=0, **OPTIONS)) == 1
    assert pool.start_count == 0
    [agent] = workspace.record(sweep, ENV, follow=True, idle_timeout=0, **OPTIONS | {"episodes": 2})
    assert (len(agent.episodes), pool.converted_names) == (2, [])


def test_repeated_notice_warns_once(workspace, pool, save_zip, sweep, tmp_path):
    save_zip(8), (tmp_path / "elsewhere").mkdir()
    with pytest.warns(FollowWarning, match="holds no event file") as warning_records:
        workspace.record(sweep, ENV, follow=True, idle_timeout=0, logs=tmp_path / "elsewhere", **OPTIONS)
    assert (len(warning_records), list_steps(workspace)) == (1, [8])


def test_invalid_arguments_end_following(workspace, pool, save_zip, sweep):
    save_zip(8)
    for source, options, message in (
        (sweep, {"follow": True}, "Pass the id with --env"),
        (sweep, {"idle_timeout": 1}, "requires `follow`"),
        (sweep, {"follow": True, "more": True}, "cannot be combined"),
        (sweep / "a/b", {"follow": True}, "there is no directory"),
        (print, {"follow": True}, "requires the path"),
    ):
        with pytest.raises(VisitorError, match=message):
            workspace.record(source, **options)


def submit_job(workspace, **settings):
    context = DashboardContext(Settings(workspace=workspace.store.root, **settings))
    return submit_following(context, workspace.store.load_catalog().get_environment())


def test_page_job_continues_stored_runs_as_they_were_played(workspace, pool, save_zip, sweep, tmp_path):
    save_zip(8)
    workspace.record(save_zip(16), ENV, name="mine", seed=7, greedy=False, **OPTIONS)
    for settings, message in (
        ({}, "may not read"),
        ({"folders": [sweep], "read_only": True}, "read-only"),
        ({"folders": [sweep], "max_jobs": 1}, "last job slot"),
    ):
        with pytest.raises(VisitorError, match=message):
            submit_job(workspace, **settings)
    job = submit_job(workspace, folders=[sweep])
    assert submit_job(workspace, folders=[sweep]).id == job.id
    request = load_request(job.request_json).model_copy(update={"idle_timeout": 0})
    save_zip(24), save_zip(24, "unrelated_24_steps.zip")
    with limit_log_search(job.readable_directories):
        run_task(workspace, request)
        first, second = workspace.agents()
        assert (second.title, second.default_group.name) == ("mine · 24 steps", first.default_group.name)
        assert [info.seed for info in second.episodes] == [7]
        (sweep / "seed0/link.zip").symlink_to(tmp_path / "private.zip")
        with pytest.raises(VisitorError, match="resolves outside"):
            run_task(workspace, request)


def test_page_job_finds_a_zip_beside_the_checkpoint_directory(workspace, pool, save_zip, sweep):
    workspace.record(save_zip(8, "ppo_8_steps.zip", "seed0/checkpoints"), ENV, **OPTIONS)
    request = load_request(submit_job(workspace, folders=[sweep]).request_json)
    save_zip(16, "final.zip")
    run_task(workspace, request.model_copy(update={"idle_timeout": 0}))
    assert (list_steps(workspace), len({agent.run_id for agent in workspace.agents()})) == ([8, 16], 1)


@pytest.mark.skipif(sys.platform == "win32", reason="Sends SIGINT.")
def test_command_follows_a_training_in_another_process_until_interrupted(workspace, sweep):
    arguments = ["record", sweep, "--env", ENV, "--follow", "--episodes", "1", "--workers", "1", "--json"]
    command = [sys.executable, "-m", "rlvisitor.app", *arguments, "--workspace", workspace.store.root]
    model = PPO("MlpPolicy", ENV, n_steps=8, batch_size=8, n_epochs=1, seed=0)
    model.set_logger(configure(str(sweep), ["csv"]))
    # A shell ignores SIGINT for its background commands, and their children inherit that.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
        try:
            model.learn(16, CheckpointCallback(8, str(sweep)))
            wait_until(lambda: list_steps(workspace) == [8, 16], timeout=180)
            model.learn(8, reset_num_timesteps=False)
            wait_until(lambda: list_logged_steps(workspace) == [[8, 16, 24]])
            follower.send_signal(signal.SIGINT)
            output = follower.communicate(timeout=60)[0]
        finally:
            follower.kill()
            model.logger.close()
            signal.signal(signal.SIGINT, previous_handler)
    assert (follower.returncode, len(json.loads(output)["agents"])) == (0, 2)
