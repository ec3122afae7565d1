import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from rlvisitor.app.demos import DEMOS

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_example(monkeypatch):
    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run_script


def test_cleanrl_example_learns_and_checkpoints_support_attribution(run_example, workspace):
    run_example("cleanrl_ppo.py", workspace.store.root, "--steps", 8192)
    training, *checkpoints = workspace.agents()
    assert [agent.spec.training_step for agent in checkpoints] == [2048, 4096, 6144, 8192]
    assert checkpoints[-1].mean_return > 60
    assert workspace.episode(training.episodes[0].id).scalars.keys() == {"reward", "value", "entropy"}
    assert workspace.explain(checkpoints[-1].episodes[0].id, 3).parts[""].any()
    assert workspace.steps()["true_return"].notna().any()


def test_sb3_example_stores_checkpoint_every_quarter(run_example, workspace):
    run_example("sb3_callback.py", workspace.store.root, "--steps", 1000)
    assert [agent.spec.name for agent in workspace.agents()] == [
        f"{steps} steps" for steps in (0, 250, 500, 750, "1k")
    ]


def test_carracing_example_writes_loadable_run_directory(run_example, workspace, tmp_path):
    run_example("train_carracing.py", tmp_path / "run", "--steps", 5)
    assert (tmp_path / "run" / "scores.html").stat().st_size
    [agent] = workspace.record(tmp_path / "run" / "rl_model_5_steps.zip", episodes=1, max_steps=2)
    assert agent.spec.observation[0].shape == (4, 96, 96)


def test_boat_example_writes_the_layout_of_the_demo_run(run_example, tmp_path):
    run_example("train_boat.py", tmp_path, "--steps", 1200, "--no-clip-progress")
    config_path = "Boat-v0/args.yml"
    assert (tmp_path / config_path).read_text() == (DEMOS["boat"].directories[1] / config_path).read_text()
    assert (tmp_path / "rl_model_1200_steps.zip").exists()


def test_pytest_example_has_a_passing_case_for_each_check(tmp_path):
    command = [sys.executable, "-m", "pytest", EXAMPLES / "test_behaviour.py", "-p", "no:cacheprovider"]
    result = subprocess.run([*command, "--basetemp", tmp_path / "base"], capture_output=True, text=True)
    assert result.returncode == 0 and "4 passed" in result.stdout, result.stdout
