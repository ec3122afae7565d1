"""An unregistered environment and a callable policy work in every feature."""

import os
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from filelock import FileLock
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.utils import EzPickle

from rlvisitor import RecordEpisodes, VisitorError, Workspace
from rlvisitor.analysis.core import held_objects
from rlvisitor.analysis.core.held_objects import CodeScope, get_code_scope
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.envs.registry import make_env, resolve_env_config
from rlvisitor.analysis.envs.space_specs import describe_actions, describe_observations
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.requests import AdditionalRecordingRequest
from rlvisitor.app.jobs.supervisor import run_queued_jobs
from rlvisitor.app.runtime import process_pool
from rlvisitor.app.settings import Settings
from rlvisitor.app.workflows.common.policy_loading import load_network
from rlvisitor.app.workflows.common.simulators import create_simulator
from rlvisitor.app.workflows.recording.env_references import create_env_reference
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.trees import distillation
from tests.support import corridor_env
from tests.support.corridor_env import LEFT, RIGHT, Corridor, make_long_corridor

CLASS_PATH = "tests.support.corridor_env:Corridor"
FACTORY_PATH = "tests.support.corridor_env:make_long_corridor"


class ThreadPool(ThreadPoolExecutor):
    """A stand-in for a process pool, which saves the start of an interpreter."""

    def shutdown(self, wait=True, kill_workers=False):
        super().shutdown(wait, cancel_futures=True)


@pytest.fixture(autouse=True)
def isolated_objects(monkeypatch, tmp_path):
    """Give each test the held objects of a new process."""
    monkeypatch.setattr(held_objects, "_state", held_objects._ProcessState())
    held_objects.set_code_scope(CodeScope(directory=tmp_path / "objects"))


@pytest.fixture
def thread_workers(monkeypatch):
    monkeypatch.setattr(process_pool, "_start_pool", lambda *_: ThreadPool(1))


@contextmanager
def enter_new_process(allowed_envs=()):
    """Hide the held objects inside the block."""
    with pytest.MonkeyPatch.context() as patch:
        scope = CodeScope(directory=get_code_scope().directory.with_name("other"), allowed_envs=allowed_envs)
        patch.setattr(held_objects, "_state", held_objects._ProcessState())
        held_objects.set_code_scope(scope)
        yield


def define_in_notebook():
    """Return a copy of `Corridor` that is defined in `__main__`."""
    namespace = {"__name__": "__main__"}
    exec(Path(corridor_env.__file__).read_text(), namespace)
    return namespace["Corridor"]


def create_locked_corridor():
    env = Corridor(render_mode="rgb_array")
    env.lock = threading.Lock()
    return env


def create_locked_factory():
    lock = threading.Lock()
    return lambda: lock and Corridor(render_mode="rgb_array")


def walk_right(_observation):
    return RIGHT


def record_right(workspace, env, **options):
    [agent] = workspace.record(walk_right, env, **{"episodes": 2, "frames": False} | options)
    return agent


def compute_return(workspace, agent, trust=False, env_args=None):
    """Return the return of walking right on seed 0, which starts in cell 2, in a new simulator."""
    with create_simulator(
        workspace.store, agent.id, trust=trust, enable_rendering=False, env_args=env_args
    ) as simulator:
        time_steps = [simulator.reset(0)]
        while not (time_steps[-1].terminated or time_steps[-1].truncated):
            time_steps.append(simulator.step(np.array(RIGHT)))
    return sum(time_step.reward for time_step in time_steps)


@pytest.mark.parametrize(
    ("create_source", "uses_processes"),
    [
        pytest.param(lambda: CLASS_PATH, False, id="import path"),
        pytest.param(define_in_notebook, True, id="notebook class"),
        pytest.param(lambda: gym.wrappers.TimeLimit(Corridor(4, "rgb_array"), 20), False, id="instance"),
        pytest.param(create_locked_factory, True, id="unpicklable factory"),
    ],
)
def test_every_feature(request, monkeypatch, tmp_path, create_source, uses_processes):
    if not uses_processes:
        request.getfixturevalue("thread_workers")
    env = create_source()
    workspace = Workspace(tmp_path / "workspace", trust=isinstance(env, str))
    [good] = workspace.record(walk_right, env, episodes=2, name="good", frames=False)
    [bad] = workspace.record(lambda _: LEFT, env, name="bad")
    assert good.spec.action.names == ("left", "right")
    assert good.spec.observation[0].names == ("position", "time")
    assert workspace.store.open_episode(bad.episodes[0].id).frames[0][0, 2, 0] == 255

    [good] = workspace.record(good, episodes=4, workers=1)
    assert [info.seed for info in good.episodes] == [0, 1, 2, 3]
    assert [group.name for group in good.conditions] == ["as recorded"]
    assert not any(info.no_frames_reason for info in good.episodes)
    assert good.default_group.returns == [8, 7, 8, 8]

    stress_test = workspace.stress_test(good, perturbations={"action-delay": [0, 1]}, episodes=2, workers=1)
    assert stress_test.results[0].mean_return == 7.5
    assert [result.episodes for result in stress_test.results] == [2, 2]

    report = workspace.diagnose(good, experiments="performance", seconds=30, workers=1)
    [experiment] = report.experiments
    assert "succeeds in 100%" in experiment.sentence

    check_file = tmp_path / "checks.toml"
    check_file.write_text(
        f'[[check]]\nname = "a"\nagents = ["{good.id}"]\nmetric = "mean_return"\nmin = 7\nepisodes = 6'
    )
    with monkeypatch.context() as patch:
        patch.setattr(process_pool, "_start_pool", lambda *_: ThreadPool(1))
        assert [result.passed for result in workspace.check(check_file, workers=1).checks] == [True]
    assert len(workspace.store.load_catalog().get_agent(good.id).default_group.episodes) >= 6

    what_if = workspace.what_if(bad.episodes[0], 0, agent=good, rollouts=1)
    assert what_if.changed.returns == [8]
    assert workspace.critical_step(bad.episodes[0]).t == 1
    disagreements = workspace.disagreements(good, bad)
    assert (disagreements.share, disagreements.problem) == (1, "")
    expected_terms = {"reward_goal": 10, "reward_time": pytest.approx(-13 / 6)}
    assert workspace.reward_terms(good).checkpoints[0].terms == expected_terms
    monkeypatch.setattr(distillation, "LEAF_LIMITS", ())
    monkeypatch.setattr(distillation, "TEACHER_STEPS", 50)
    monkeypatch.setattr(distillation, "STEPS_PER_ROUND", 50)
    tree = workspace.distil(good, leaves=2, rounds=1)
    assert tree.students[0].mean_return > 7
    session = workspace.teach(trainer=good, episodes=2)
    assert session.env == "Corridor"
    with pytest.raises(VisitorError, match="needs the agent's network"):
        workspace.explain(good.episodes[0], 0)


def create_module_without_file(monkeypatch):
    module = types.ModuleType("loaded_from_path")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(Path(corridor_env.__file__).read_text(), vars(module))
    return module


@pytest.mark.parametrize(
    ("env", "path", "arguments", "expected_return"),
    [
        (Corridor, CLASS_PATH, {}, 8),
        (Corridor(5), CLASS_PATH, {"length": 5}, 7),
        (partial(Corridor, length=5), CLASS_PATH, {"length": 5}, 7),
        (make_long_corridor, FACTORY_PATH, {"length": 6}, 6),
        (FACTORY_PATH, FACTORY_PATH, {"length": 6}, 6),
    ],
)
def test_importable_env_needs_trust_in_later_process(workspace, env, path, arguments, expected_return):
    agent = record_right(workspace, env)
    assert (agent.spec.env.factory, agent.spec.env.arguments) == (path, arguments)
    with enter_new_process():
        assert compute_return(workspace, agent, trust=True) == expected_return
        assert compute_return(workspace, agent, trust=True, env_args={"length": 3}) == 9
        with pytest.raises(VisitorError, match=f"requires trust.*--environment {path}"):
            compute_return(workspace, agent)
    with enter_new_process(allowed_envs=(path,)):
        assert compute_return(workspace, agent) == expected_return


def test_allowed_env_does_not_allow_its_module():
    with enter_new_process(allowed_envs=(CLASS_PATH,)), pytest.raises(VisitorError, match="requires trust"):
        resolve_env_config(EnvConfig(id=FACTORY_PATH), trust=False)


def test_objects_end_with_their_process(workspace):
    agent = record_right(workspace, lambda: Corridor(5), name="agent")
    files = [path for path in workspace.store.root.rglob("*") if path.is_file()]
    assert not any(b"cloudpickle" in path.read_bytes() for path in files)
    with enter_new_process():
        with pytest.raises(VisitorError, match=r"To make it permanent.*module:name --trust"):
            compute_return(workspace, agent, trust=True)
        with pytest.raises(VisitorError, match="To make it permanent, record a checkpoint"):
            workspace.stress_test(agent)
        # Recording under the same name holds both again.
        assert record_right(workspace, lambda: Corridor(5), name="agent").id == agent.id
        assert compute_return(workspace, agent) == 7
        assert load_network(workspace.store, agent.id, False)


def test_class_makes_the_env_of_a_named_run_permanent(workspace):
    record_right(workspace, lambda: Corridor(), name="agent")
    assert record_right(workspace, Corridor, name="agent").spec.env.factory == CLASS_PATH


def test_named_run_continues_when_names_are_first_read(workspace):
    def play_episode(action_names):
        env = gym.make("CartPole-v1")
        env.action_names = action_names
        with RecordEpisodes(env, workspace.store.root, name="training") as recorder:
            recorder.reset(seed=len(action_names))
            while not recorder.step(RIGHT)[2]:
                pass

    def record_callable(action_names):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(CartPoleEnv, "action_names", action_names, raising=False)
            record_right(workspace, "CartPole-v1", name="callable", episodes=1, seed=len(action_names))

    for action_names in ((), ("a", "b")):
        play_episode(action_names)
        record_callable(action_names)
    assert [len(agent.episodes) for agent in workspace.agents()] == [2, 2]


def test_snapshots_of_killed_processes_are_removed(tmp_path):
    killed, running, new = (tmp_path / f"{held_objects.DIRECTORY_PREFIX}{index}" for index in range(3))
    with FileLock(running / held_objects.LOCK_FILE):
        for directory in (killed, new):
            directory.mkdir()
            (directory / held_objects.LOCK_FILE).touch()
        for directory in (killed, running):
            os.utime(directory, (0, 0))
        held_objects.hold_object("key", 1)
        assert [directory.exists() for directory in (killed, running, new)] == [False, True, True]


def test_each_condition_keeps_its_instance(workspace):
    env = gym.wrappers.TimeLimit(Corridor(), 20)
    agent = record_right(workspace, env, name="agent")
    env.unwrapped.length = 6
    assert record_right(workspace, env, name="agent").id == agent.id
    assert [compute_return(workspace, agent, env_args=args) for args in (None, {"length": 6})] == [8, 6]
    with pytest.raises(VisitorError, match="cannot be created with length=7"):
        compute_return(workspace, agent, env_args={"length": 7})


def test_modified_instance_is_not_rebuilt_from_its_class(workspace):
    env = Corridor()
    env.rarely_used_setting = np.ones(2)
    assert record_right(workspace, env).spec.env.factory is None


class RebuiltCorridor(Corridor, EzPickle):
    def __init__(self):
        Corridor.__init__(self)
        EzPickle.__init__(self)


def test_instance_that_pickling_changes_is_borrowed(workspace):
    env = RebuiltCorridor()
    env.length = 3
    assert compute_return(workspace, record_right(workspace, env)) == 9


def test_unpicklable_instance_is_borrowed_by_one_simulator_at_a_time(workspace):
    env = gym.wrappers.TimeLimit(corridor := create_locked_corridor(), 20)
    agent = record_right(workspace, env)
    assert compute_return(workspace, agent) == 8
    assert env.env is corridor
    first, second = (make_env(agent.spec.env, trust=False) for _ in range(2))
    first.reset(), second.reset()
    with pytest.raises(VisitorError, match="Pass its class or a factory"):
        first.step(RIGHT)


def test_checkpoint_of_callable_keeps_its_weights(workspace):
    weights = [LEFT]
    [early] = workspace.record(lambda _: weights[0], Corridor, name="run", step=1, episodes=1, frames=False)
    weights[0] = RIGHT
    observations = {"": np.zeros((1, 2), np.float32)}
    assert load_network(workspace.store, early.id, False).act(observations).actions == [LEFT]


def test_snapshot_leaves_notebook_class_unchanged(workspace):
    env_class = define_in_notebook()
    step = env_class.step
    assert compute_return(workspace, record_right(workspace, env_class())) == 8
    assert env_class.step is step


def test_module_that_cannot_be_imported_is_in_snapshot(workspace, monkeypatch):
    agent = record_right(workspace, create_module_without_file(monkeypatch).make_long_corridor)
    assert agent.spec.env.factory is None
    monkeypatch.delitem(sys.modules, "loaded_from_path")
    assert compute_return(workspace, agent) == 6


def test_id_registered_in_notebook_reaches_workers(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Notebook-v0", define_in_notebook(), kwargs={"length": 5})
    with monkeypatch.context() as patch:
        patch.setitem(gym.registry, spec.id, spec)
        assert create_env_reference(spec.id) == spec.id
    try:
        assert make_env(EnvConfig(id=spec.id), trust=False).unwrapped.length == 5
    finally:
        gym.registry.pop(spec.id, None)


def test_factory_does_not_record_training_episodes(workspace):
    agent = record_right(workspace, lambda: RecordEpisodes(Corridor(), workspace.store.root, name="training"))
    assert compute_return(workspace, agent) == 8
    assert [other.id for other in workspace.agents() if other.episodes] == [agent.id]


@pytest.mark.usefixtures("thread_workers")
def test_checkpoint_path_with_object(workspace, tmp_path):
    from stable_baselines3 import PPO

    PPO("MlpPolicy", Corridor(), seed=0, policy_kwargs={"net_arch": []}).save(tmp_path / "model.zip")
    record = partial(workspace.record, tmp_path / "model.zip", episodes=1, frames=False)
    [agent], [same_agent] = (record(lambda: Corridor(5)) for _ in range(2))
    assert (agent.id, agent.spec.env.id) == (same_agent.id, "Corridor")
    assert agent.spec.env.arguments == {"length": 5}
    assert compute_return(workspace, agent) == 7
    assert record(Corridor)[0].spec.env.factory == CLASS_PATH


def test_dashboard_job_runs_held_policy_in_allowed_env(workspace, tmp_path):
    agent = record_right(workspace, CLASS_PATH)
    settings = Settings(workspace=workspace.store.root, cache=tmp_path / "cache", environments=CLASS_PATH)
    queue = DashboardContext(settings).job_queue
    request = AdditionalRecordingRequest(agent_ids=(agent.id,), options=RecordOptions(episodes=1))
    job = queue.submit(request, "Record more")
    run_queued_jobs(queue, workspace.store.root)
    assert queue.get(job.id).message.startswith("1 agent with 3 episodes")


def test_setting_must_name_module():
    with pytest.raises(VisitorError, match="must each be module:name, got 'Corridor'"):
        Settings(environments="Corridor")


def create_foreign_env(module_name):
    base = type("Env", (), {"__module__": module_name})
    return type("Duel", (base,), {})


class OldApiCorridor(Corridor):
    def reset(self):
        return np.zeros(2)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (create_foreign_env("pettingzoo.utils.env"), "Duel is a multi-agent PettingZoo.*gymnasium.Env"),
        (create_foreign_env("pettingzoo.utils.env")(), "Duel is a multi-agent PettingZoo"),
        (lambda: create_foreign_env("pettingzoo.utils.env")(), "Duel is a multi-agent PettingZoo"),
        ("pettingzoo.classic.tictactoe_v3:env", "tictactoe_v3:env is a multi-agent PettingZoo"),
        (create_foreign_env("gym.core")(), "Duel is an environment of the old `gym` package.*shimmy"),
        (OldApiCorridor, "OldApiCorridor has the API of the old `gym`"),
        (3, "must be one Gymnasium environment, its id or a factory, got int"),
        (dict, "got dict"),
        ("math:pi", "math:pi must be an environment's class or a function"),
        ("math:Missing", "module:Class or module:function"),
    ],
)
def test_foreign_env_is_refused_by_name(workspace, env, message):
    with pytest.raises(VisitorError, match=message):
        record_right(workspace, env)
    assert not workspace.agents()


def test_names_of_dict_parts_and_continuous_actions():
    env = Corridor()
    env.observation_names, env.action_names = {"arm": ["x", "y"]}, ["force", "torque"]
    box = env.observation_space
    arm, leg = describe_observations(gym.spaces.Dict(arm=box, leg=box), env)
    assert (arm.names, leg.names) == (("x", "y"), ())
    assert describe_actions(box, env).names == ("force", "torque")
