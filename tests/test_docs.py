import re
import shlex
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pytest
import torch
import typer
from flask import Flask
from stable_baselines3 import PPO
from typer.testing import CliRunner

import rlvisitor
from rlvisitor.app.cli.main import cli
from rlvisitor.app.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"```(\w*)\n(.*?)```", re.S)
OPTIONS_BY_COMMAND = {
    name: {"--help", *(flag for param in command.params for flag in (*param.opts, *param.secondary_opts))}
    for name, command in typer.main.get_group(cli).commands.items()
}
# Options of Dask and gunicorn.
THIRD_PARTY_OPTIONS = {"--nthreads", "--threads"}

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def list_code_blocks(page, *languages):
    code_blocks = CODE_BLOCK_PATTERN.findall((ROOT / page).read_text(encoding="utf-8"))
    return [code for language, code in code_blocks if language in languages]


def read_prose(page):
    return CODE_BLOCK_PATTERN.sub("", (ROOT / page).read_text(encoding="utf-8"))


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def iterate_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def run_python_blocks(page, **namespace):
    """Execute the Python blocks of `page`, with 1,000,000 training steps reduced to 8."""
    for code in list_code_blocks(page, "python"):
        exec(code.replace("1_000_000", "8"), namespace)
    return namespace


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RLVISITOR_WORKSPACE", str(tmp_path / "runs/analysis"))
    return tmp_path


@pytest.fixture
def model():
    return PPO("MlpPolicy", "CartPole-v1", n_steps=8, batch_size=8, n_epochs=1, seed=0)


@parametrize_pages
def test_links_and_anchors_resolve(page):
    broken_links = [
        (target, anchor)
        for target, anchor in iterate_links(page)
        if not target.exists() or (anchor and anchor not in list_anchors(target))
    ]
    assert broken_links == []


def test_readme_links_to_every_page():
    assert set(PAGES[1:]) - {target for target, _ in iterate_links(PAGES[0])} == set()


@parametrize_pages
def test_documented_commands_and_options_exist(page):
    lines = [line for code in list_code_blocks(page, "sh", "console") for line in code.splitlines()]
    command_lines = [line.partition(" #")[0] for line in lines if line.startswith("rlvisitor")]
    unknown_names = set()
    for text in command_lines + re.findall(r"`([^`]+)`", read_prose(page)):
        tokens, flags = text.split(), set(re.findall(r"--[a-z][a-z-]*", text))
        if tokens[0] == "rlvisitor":
            command = tokens[1] if tokens[1:] and not tokens[1].startswith("-") else "serve"
            unknown_names |= {command} - OPTIONS_BY_COMMAND.keys() | flags - OPTIONS_BY_COMMAND.get(
                command, set()
            )
        else:
            unknown_names |= flags - OPTIONS_BY_COMMAND.get(
                tokens[0], THIRD_PARTY_OPTIONS.union(*OPTIONS_BY_COMMAND.values())
            )
    assert unknown_names == set()


def test_reference_lists_all_commands_methods_and_settings():
    sections = dict(re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", read_prose("docs/reference.md"), re.M | re.S))

    def list_documented_names(section):
        cells = re.findall(r"^\| (`.*?) \|", sections[section], re.M)
        return {name for cell in cells for name in re.findall(r"(?:^|[,;] )`([\w-]+)", cell)}

    assert list_documented_names("Commands") == OPTIONS_BY_COMMAND.keys()
    methods = {name for name in dir(rlvisitor.Workspace) if not name.startswith("_")}
    assert list_documented_names("Python") == {*methods, "labels", *rlvisitor.__all__}
    assert {*dir(rlvisitor)} == {*rlvisitor.__all__, "__version__"}
    assert list_documented_names("Settings") == Settings.model_fields.keys() - {"config"}


def test_every_page_with_python_is_executed():
    names = {page.stem for page in PAGES if list_code_blocks(page, "python")}
    assert names == {
        "README",
        "tutorial",
        "training",
        "reference",
        "outcomes",
        "deployment",
        "environments",
        "notebooks",
        "attach",
    }


def test_tutorial_results_match_its_text(working_directory):
    namespace = run_python_blocks("docs/tutorial.md")
    hacked, fixed, cause = namespace["hacked"], namespace["fixed"], namespace["finding"].cause
    assert (namespace["finding"].kind, cause.name) == ("reward-hacking", "reward_progress")
    assert cause.first_checkpoint.startswith(("clipped-24k", "clipped-32k", "clipped-40k"))
    assert namespace["loop_progress"].min() == 0 < namespace["loop_progress"].max()
    assert namespace["fixed_diagnosis"].causes == []
    assert namespace["fixed_diagnosis"].experiments[0].sentence.startswith("No reward hacking was found")
    assert hacked.mean_return > fixed.mean_return and hacked.success_rate < fixed.success_rate == 1
    assert "signed succeeds more often" in namespace["comparison"].sentence
    report = (working_directory / "report.html").read_text(encoding="utf-8")
    assert "turns away just before the buoy" in report and "farms reward_progress" in report
    assert '"name":"loop"' in report and "Episode start" not in report
    [commands] = list_code_blocks("docs/tutorial.md", "sh")
    for line in commands.splitlines():
        assert CliRunner().invoke(cli, shlex.split(line)[1:], catch_exceptions=False).exit_code == 0, line
    assert [label.name for label in namespace["ws"].labels] == ["loop", "first turn"]


def test_readme_callback_writes_to_default_workspace(working_directory, model):
    run_python_blocks("README.md", rlvisitor=rlvisitor, model=model)
    assert [agent.spec.training_step for agent in rlvisitor.Workspace().agents()] == [0, 8]


def test_training_examples_record_three_runs(working_directory, model):
    env = gym.make("CartPole-v1")
    variables = {"model": model, "network": torch.nn.Linear(4, 2), "global_step": 5, "env": env, "value": 1.0}
    namespace = run_python_blocks("docs/training.md", rlvisitor=rlvisitor, **variables)
    with namespace["env"] as wrapped_env:
        wrapped_env.reset(seed=0)
        wrapped_env.step(0)
    assert {agent.spec.run for agent in namespace["ws"].agents()} == {"PPO 1", "my DQN", "training"}


def test_reference_example_embeds_every_step(working_directory):
    namespace = run_python_blocks("docs/reference.md")
    assert namespace["steps"]["x"].notna().sum() == namespace["agent"].steps > 0


def test_outcomes_example_improves_policy(working_directory):
    namespace = run_python_blocks("docs/outcomes.md")
    assert namespace["best"].against_start.is_significant
    assert len(set(namespace["baseline"].rollouts.lengths)) > 1


def test_mount_example_registers_documented_endpoint(working_directory):
    (working_directory / "runs").mkdir()
    namespace = run_python_blocks("docs/deployment.md", rlvisitor=rlvisitor, app=Flask("host"))
    assert "rlvisitor/rl/" in namespace["app"].view_functions


def test_notebooks_page(working_directory):
    namespace = run_python_blocks("docs/notebooks.md")
    assert namespace["selection"].steps["t"].tolist() == [*range(10)] * 3
    assert [label.name for label in namespace["ws"].labels] == ["start"]


def test_attach_page(working_directory, workspace):
    observations = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)
    with h5py.File(working_directory / "lift.hdf5", "w") as file:
        file["data/demo_0/obs/policy"] = observations
        file["data/demo_0/actions"] = 2 * observations[:, :2]

    class Actor(torch.nn.Module):
        def forward(self, observations):
            return 2 * observations[:, :2], observations[:, 2]

    namespace = run_python_blocks("docs/attach.md", workspace=workspace, actor=Actor())
    assert namespace["agent"].spec.attachment.agreement == 1


def test_environments_page(working_directory):
    namespace = run_python_blocks("docs/environments.md", __name__="__main__")
    assert namespace["terms"] == {"reward_goal": 10, "reward_time": -2.2}
    assert set(namespace["result"].changed.returns) == {6}

    pettingzoo = pytest.importorskip("pettingzoo")

    class Matching(pettingzoo.ParallelEnv):
        """One step, in which each agent gets 1 if both select the same action."""

        possible_agents = agents = ("player_0", "player_1")
        observation_space = action_space = staticmethod(lambda _agent: gym.spaces.Discrete(2))

        def reset(self, seed=None, options=None):
            return dict.fromkeys(self.agents, 0), {name: {} for name in self.agents}

        def step(self, actions):
            values = 0, float(len({*actions.values()}) == 1), True, False, {}
            return tuple(dict.fromkeys(self.agents, value) for value in values)

    with pytest.raises(rlvisitor.VisitorError, match="Matching is a multi-agent PettingZoo"):
        namespace["ws"].record(lambda _: 1, Matching())
    [agent] = namespace["ws"].record(
        lambda _: 1, lambda: namespace["OneAgent"](Matching(), "player_0", lambda _: 1), episodes=1
    )
    assert agent.default_group.returns == [1]
