import shutil
import subprocess
import time
import zipfile

import ale_py
import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from rlvisitor import VisitorError, Workspace
from rlvisitor.app.demos import DEMOS
from rlvisitor.app.workflows.recording.episode_tasks import EpisodeTask, interleave_tasks
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import record_agent_in_process
from tests.support.browser import COMMAND
from tests.support.envs import Corridor, Noise, move_right
from tests.support.files import snapshot_directory


def read_array_bytes(workspace, episode_id):
    episode = workspace.episode(episode_id)
    return {name: np.asarray(array).tobytes() for name, array in (episode.arrays | episode.scalars).items()}


def test_record_copies_reused_buffers_and_stores_final_observation(workspace):
    [agent] = workspace.record(move_right, Corridor(4), episodes=2, seed=5, name="custom")
    episode = workspace.episode(agent.episodes[1].id)
    assert episode.observations.tolist() == [[x, 6] for x in range(5)]
    assert [frame[0, 0, 0] for frame in episode.frames] == [0, 1, 2, 3, 4]
    steps = workspace.steps().query("episode == @episode.info.id")
    assert list(steps)[:7] == ["agent", "episode", "t", "action", "reward", "terminated", "truncated"]
    assert steps["reward"].tolist() == [1, 2, 3, 4]
    assert steps["info_fuel"].tolist() == [99, 98, 97, 96]
    assert steps["terminated"].tolist() == [False, False, False, True]
    assert {name for name in steps if name.startswith("info_")} == {"info_fuel", "info_parts.speed"}
    assert not {"value", "entropy", "x"} & set(steps)


def test_record_marks_capped_episode_as_truncated(workspace):
    [agent] = workspace.record(lambda _: 0, Corridor, episodes=1, frames=False)
    assert [(info.length, info.terminated, info.truncated) for info in agent.episodes] == [
        (27_000, False, True)
    ]


def test_record_continues_after_render_failure(workspace):
    class FailingRenderCorridor(Corridor):
        def render(self):
            return super().render() if self.t < 3 else 1 / 0

    [agent] = workspace.record(move_right, FailingRenderCorridor, episodes=1)
    assert agent.steps == 10
    assert "division by zero" in agent.episodes[0].no_frames_reason
    assert workspace.episode(agent.episodes[0].id).frames is None


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 255, (40, 50, 3), np.uint8),
        spaces.Box(0, 255, (4, 40, 50, 3), np.uint8),
        spaces.Box(0, 255, (40, 50), np.uint8),
        spaces.Tuple([spaces.Discrete(3), spaces.Dict(a=spaces.MultiBinary(2), b=spaces.Box(0, 1, (2, 3)))]),
    ],
)
def test_record_passes_raw_observations_to_callable(workspace, space):
    observations, env = [], Noise(space, spaces.Discrete(2))
    workspace.record(lambda observation: observations.append(observation) or 0, env, episodes=1)
    assert np.array_equal(spaces.flatten(space, observations[0]), spaces.flatten(space, env.reset(seed=0)[0]))
    assert space.contains(observations[0])


def test_repeated_live_recording_keeps_episodes_and_global_rng_state(workspace):
    np.random.seed(1)  # noqa: NPY002
    for length in (10, 10, 11):
        env = Corridor(length)
        [agent] = workspace.record(lambda _: np.random.randint(2), env, episodes=1, name="custom")  # noqa: NPY002
    assert np.random.random() == np.random.RandomState(1).random()  # noqa: NPY002
    assert sorted(workspace.episode(info.id).actions.sum() for info in agent.episodes) == [10, 11]


def test_record_rolls_back_agent_if_first_episode_fails(workspace):
    with pytest.raises(VisitorError, match="on seed 0 failed: ZeroDivisionError"):
        workspace.record(lambda _: 1 / 0, Corridor)
    assert workspace.agents() == []


def test_episode_depends_only_on_agent_and_seed(tmp_path):
    file = DEMOS["breakout"].directories[0] / "rl_model_7841792_steps.zip"
    serial, parallel = Workspace(tmp_path / "serial"), Workspace(tmp_path / "parallel")
    [serial_agent] = serial.record(file, episodes=1, seed=3, max_steps=300, workers=1)
    [parallel_agent] = parallel.record(file, episodes=5, max_steps=300, workers=2)
    assert serial_agent.episodes[0].greedy is False
    assert read_array_bytes(serial, serial_agent.episodes[0].id) == read_array_bytes(
        parallel, parallel_agent.episodes[3].id
    )
    assert read_array_bytes(parallel, parallel_agent.episodes[2].id) != read_array_bytes(
        parallel, parallel_agent.episodes[3].id
    )


def test_run_is_stored_once_and_independent_of_source_files(workspace, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "elsewhere" / run.name)
    early, late = workspace.record(copy, episodes=2)
    assert [agent.title for agent in (early, late)] == [
        "PPO CartPole 1 · 0 steps",
        "PPO CartPole 1 · 2k steps",
    ]
    assert late.episodes[0].greedy
    shutil.rmtree(copy)
    initial_files = snapshot_directory(workspace.store.root)
    assert workspace.record(run, episodes=2) == [early, late]
    assert snapshot_directory(workspace.store.root) == initial_files
    [extended_agent] = workspace.record(late.id, episodes=2, seed=1)
    assert [info.seed for info in extended_agent.episodes] == [0, 1, 2]
    assert not any(file.suffix in (".pkl", ".pth") for file in initial_files)


def test_interleave_tasks_starts_with_short_rounds():
    tasks = [EpisodeTask(agent_id, seed, RecordOptions(), "") for agent_id in "ab" for seed in range(7, 19)]
    assert "".join(task.agent_id for task in interleave_tasks(tasks)) == "aaabbbaaabbbaaaaaabbbbbb"
    assert sorted(interleave_tasks(tasks), key=lambda task: task[:2]) == tasks


def test_runs_with_same_name_get_unique_names(workspace, run, tmp_path):
    for parent, name in (("a", "rl_model_0_steps.zip"), ("b", "CartPole-v1.zip")):
        (shutil.copytree(run, tmp_path / "tree" / parent / run.name) / name).unlink()
    agents = workspace.record(tmp_path / "tree", episodes=1, frames=False)
    assert [agent.spec.run for agent in agents] == ["a", "b"]


@pytest.mark.usefixtures("in_process_pool")
def test_checkpoints_with_same_run_and_step_get_unique_names(workspace, tmp_path):
    def record_checkpoint(seed, **options):
        PPO("MlpPolicy", "CartPole-v1", seed=seed).save(tmp_path / "run" / "rl_model_0_steps.zip")
        [agent] = workspace.record(tmp_path / "run", "CartPole-v1", episodes=1, frames=False, **options)
        return agent.spec.name

    (tmp_path / "run").mkdir()
    assert [record_checkpoint(0), record_checkpoint(1), record_checkpoint(0)] == [
        "0 steps",
        "0 steps (2)",
        "0 steps",
    ]
    assert record_checkpoint(0, env_args={"sutton_barto_reward": True}) == "0 steps"
    assert record_checkpoint(2, env_args={"sutton_barto_reward": True}) == "0 steps (3)"
    assert record_checkpoint(2) == "0 steps (4)"
    sparse_name = "deterministic, sutton_barto_reward=True"
    assert [[group.name for group in agent.conditions] for agent in workspace.agents()] == [
        ["deterministic", sparse_name],
        ["deterministic"],
        [sparse_name],
        ["deterministic"],
    ]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("missing", "no file or directory"),
        ("truncated", r"rl_model_0_steps\.zip: the file is truncated"),
        ("foreign", "not a Stable-Baselines3 model"),
        ("unknown", "Nowhere-v0 is unknown"),
        ("incompatible", "does not fit Acrobot-v1"),
    ],
)
def test_invalid_checkpoint_error_names_cause_and_leaves_workspace_unchanged(
    workspace, run, tmp_path, fault, cause
):
    workspace.record(move_right, Corridor, episodes=1)
    initial_files = snapshot_directory(workspace.store.root)
    copy = shutil.copytree(run, tmp_path / "copy")
    file = copy / "rl_model_0_steps.zip"
    if fault == "truncated":
        file.write_bytes(file.read_bytes()[:5000])
    elif fault == "foreign":
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("image.jpg", "")
    with pytest.raises(VisitorError, match=cause):
        workspace.record(
            copy / "missing" if fault == "missing" else copy,
            {"unknown": "Nowhere-v0", "incompatible": "Acrobot-v1"}.get(fault),
        )
    assert snapshot_directory(workspace.store.root) == initial_files


def test_killed_recording_keeps_finished_episodes_and_leaves_no_process(workspace, run):
    command = [*COMMAND, "record", str(run), "--episodes", "5000", "--workspace", str(workspace.store.root)]
    with subprocess.Popen(command) as process:
        while len(finished_episodes := [info for agent in workspace.agents() for info in agent.episodes]) < 5:
            assert process.poll() is None
            time.sleep(0.05)
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    _, alive = psutil.wait_procs(children, timeout=5)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
    catalog = workspace.store.load_catalog()
    assert catalog.load_errors == ()
    assert set(finished_episodes) <= set(catalog.get_environment().episodes)
    assert all(
        len(workspace.episode(info.id).observations) == info.length + 1
        for info in catalog.get_environment().episodes
    )


def test_repeated_recording_only_adds_steps_or_frames(workspace, run):
    def record_again(**options):
        [agent] = workspace.record(run / "CartPole-v1.zip", episodes=1, workers=1, **options)
        [info] = agent.episodes
        return info.length, info.truncated, workspace.episode(info.id).frames is not None

    assert record_again(max_steps=3, frames=False) == (3, True, False)
    workspace.embed(method="pca")
    assert record_again(max_steps=2) == (3, True, True)
    length, truncated, has_frames = record_again(frames=False)
    assert (length > 3, truncated, has_frames) == (True, False, True)
    assert workspace.steps()["x"].notna().sum() == length
    initial_files = snapshot_directory(workspace.store.root)
    assert record_again(max_steps=1000, frames=False) == record_again(max_steps=2) == (length, False, True)
    assert snapshot_directory(workspace.store.root) == initial_files


def test_repeated_recording_keeps_one_episode_per_seed(workspace):
    model = PPO("MlpPolicy", "CartPole-v1", seed=0)
    initial_ids = None
    for (max_steps, frames), expected in (
        ((2, False), (2, False)),
        ((2, True), (2, True)),
        ((3, True),) * 2,
        ((1, False), (3, True)),
    ):
        [agent] = workspace.record(
            model, "CartPole-v1", episodes=2, max_steps=max_steps, frames=frames, name="run"
        )
        initial_ids = initial_ids or [info.id for info in agent.episodes]
        episodes = [workspace.episode(info.id) for info in agent.episodes]
        assert [(len(episode.rewards), episode.frames is not None) for episode in episodes] == [expected] * 2
    record_agent_in_process(workspace.store, agent.id, RecordOptions(episodes=3, max_steps=5), False)
    [agent] = workspace.agents()
    assert [(info.seed, info.length) for info in agent.episodes] == [(0, 5), (1, 5), (2, 5)]
    assert [info.id for info in agent.episodes[:2]] == initial_ids


def test_unnamed_policies_are_separate_agents(workspace):
    for action in (0, 1):
        workspace.record(lambda _, action=action: action, Corridor, episodes=1, max_steps=20)
    assert [(agent.title, agent.steps) for agent in workspace.agents()] == [
        ("lambda", 20),
        ("lambda (2)", 10),
    ]


def test_env_object_yields_raw_rewards_and_full_games_and_is_restored(workspace):
    gym.register_envs(ale_py)
    monitored_env = gym.wrappers.RecordEpisodeStatistics(gym.make("SpaceInvadersNoFrameskip-v4"))
    env = AtariWrapper(monitored_env)
    env_description = str(env)
    [agent] = workspace.record(move_right, env, episodes=2)
    assert [info.total_reward for info in agent.episodes] == list(monitored_env.return_queue)
    assert workspace.steps()["life_lost"].sum() == 6
    assert str(env) == env_description
    [agent] = workspace.record(move_right, gym.wrappers.NormalizeReward(Corridor(4)), episodes=1)
    assert agent.mean_return == 1 + 2 + 3 + 4
    assert repr(agent) == f"<AgentEntry {agent.id}: 1 episode, mean return 10>"
    assert repr(workspace.episode(agent.episodes[0].id)) == f"<Episode {agent.episodes[0].id}: 4 steps>"


def test_missing_frame_stack_is_reported_and_option_is_accepted(workspace, tmp_path):
    model = PPO("MlpPolicy", VecFrameStack(make_vec_env("CartPole-v1"), 3))
    for index in range(6):
        model.save(tmp_path / "zips" / f"CartPole-v1_{index}.zip")
    result = subprocess.run(
        [*COMMAND, "record", tmp_path / "zips", "--workers", "1"], capture_output=True, text=True
    )
    assert "--frame-stack" in result.stderr
    assert "Traceback" not in result.stderr
    for source, options in ((tmp_path / "zips" / "CartPole-v1_0.zip", {"frame_stack": 3}), (model, {})):
        [agent] = workspace.record(source, "CartPole-v1", episodes=1, frames=False, **options)
        assert workspace.episode(agent.episodes[0].id).observations.shape[1] == 12
