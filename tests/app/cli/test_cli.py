import json
import subprocess
import sys
import warnings
from contextlib import redirect_stdout
from importlib.metadata import version
from unittest.mock import patch

import pandas as pd
import pytest

from rlvisitor import Workspace
from rlvisitor.app.cli.main import main
from rlvisitor.app.jobs.requests import DemoRequest
from rlvisitor.app.jobs.tasks import run_task
from rlvisitor.app.workflows.diagnose.registry import EXPERIMENTS


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """A function that runs a command in this process, from an empty directory."""
    monkeypatch.chdir(tmp_path)
    # `main` replaces this function, which must be restored for later tests.
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)

    def run_cli(*arguments):
        monkeypatch.setattr(sys, "argv", ["rlvisitor", *map(str, arguments)])
        capfd.readouterr()
        # pytest's `sys.stdout` bypasses descriptor 1, which a running command redirects to standard error.
        with (
            open(1, "w", encoding="utf-8", closefd=False) as stdout,
            redirect_stdout(stdout),
            pytest.raises(SystemExit) as exit_info,
        ):
            main()
        return subprocess.CompletedProcess(arguments, exit_info.value.code, *capfd.readouterr())

    return run_cli


def test_cli_records_embeds_exports_and_deletes(cli, tmp_path, run):
    def run_command(*arguments):
        result = cli(*arguments, "--workspace", tmp_path / "ws", "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    agents = run_command("record", run, "--episodes", 3, "--seed", 4, "--sample", "--max-steps", 15)["agents"]
    assert [agent["episodes"] for agent in agents] == [3, 3]
    assert run_command("agents")["agents"] == agents
    assert run_command("embed", "--method", "pca")["states"] == sum(agent["steps"] for agent in agents)
    assert [embedding["title"] for embedding in run_command("maps")["maps"]] == ["PCA of observations"]
    episodes = run_command("episodes", agents[0]["id"])["episodes"]
    assert [(info["id"], info["seed"]) for info in episodes] == [
        *zip(agents[0]["episode_ids"], (4, 5, 6), strict=True)
    ]
    attribution = Workspace(tmp_path / "ws").explain(episodes[0]["id"], 2).parts[""]
    assert run_command("explain", episodes[0]["id"], 2)["entries"]["pole angle"] == attribution[2] != 0
    expected = Workspace(tmp_path / "ws").steps()
    for name, read_table in (("out.parquet", pd.read_parquet), ("new/OUT.CSV", pd.read_csv)):
        run_command("export", tmp_path / name)
        pd.testing.assert_frame_equal(read_table(tmp_path / name), expected, check_dtype=False, atol=1e-5)
    assert {"value", "x", "y"} <= set(expected)
    assert expected.groupby("agent", sort=False)["reward"].sum().tolist() == pytest.approx(
        [3 * agent["mean_return"] for agent in agents]
    )
    assert run_command("describe", agents[0]["id"], "--tag", "early")["agents"][0]["tags"] == ["early"]
    run_command("delete", agents[0]["id"])
    assert run_command("agents")["agents"] == agents[1:]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["record", "nothing.zip"], "no file or directory at nothing.zip"),
        (["record", ".", "--episodes", "0"], "episodes: Input should be greater than or equal to 1"),
        (["demo", "pong"], "Choose from: seaquest"),
        (["embed"], "workspace is empty"),
        (["compare", "a", "b"], "there is no workspace at"),
        (["."], "rlvisitor --workspace ."),
        (["export", "steps.xlsx"], ".parquet or .csv"),
    ],
)
def test_cli_error_names_cause_without_traceback(cli, tmp_path, arguments, cause):
    result = cli("--workspace", "ws", *arguments, "--json")
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr
    assert "Traceback" not in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_id_prefix_expands_only_if_unique(cli, workspace):
    def run_command(*arguments):
        return cli(*arguments, "--workspace", workspace.store.root)

    [left] = workspace.record(lambda _: 0, "CartPole-v1", episodes=11, name="push left")
    [right] = workspace.record(lambda _: 1, "CartPole-v1", episodes=1, name="push right")
    scores = json.loads(run_command("compare", "push-right", left.id, "--json").stdout)["scores"]
    assert [score["agent"] for score in scores] == [right.id, left.id]
    assert (scores[0]["mean"]["more_episodes_needed"], scores[1]["failure"]["value"]) == (9, 1)
    compare_output = run_command("compare", "push-right", left.id, "--condition", "as recorded").stdout
    assert f"Returns: {right.mean_return:g}\n  Success 0% (0% to 95%), failure 100%" in compare_output
    run_command("label", "fall", "push-left_s1", 2, 5)
    assert [label.steps for label in workspace.labels] == [{left.episodes[1].id: ((2, 5),)}]
    assert f"any of: {left.id}, {right.id}" in run_command("episodes", "push").stderr
    assert "no agent 'push-l'" in run_command("episodes", "push-l").stderr
    assert f"such as {left.episodes[0].id}" in run_command("label", "fall", "push-left", 2).stderr
    assert run_command("delete", "push-left").returncode == 1


def test_findings_reports_missing_workspace(cli):
    result = cli("findings", "--workspace", "analisys")
    assert result.stdout.startswith("No agents")
    assert "there is no workspace at" in result.stderr


def test_help_and_version_do_not_start_the_dashboard(cli):
    assert "Diagnose and compare" in cli("-h").stdout
    assert cli("--version").stdout == f"rlvisitor {version('rlvisitor')}\n"


def test_json_output_excludes_environment_stdout(tmp_path, run):
    (tmp_path / "noisy.py").write_text("print('hello from the simulator')")
    command = [
        sys.executable,
        "-m",
        "rlvisitor.app",
        "record",
        str(run),
        "--env",
        "noisy:CartPole-v1",
        "--episodes",
        "1",
    ]
    result = subprocess.run(
        [*command, "--trust", "--json", "--workspace", "ws"], capture_output=True, text=True, cwd=tmp_path
    )
    assert len(json.loads(result.stdout)["agents"]) == 2


def test_agents_command_imports_no_slow_library(workspace):
    workspace.record(lambda _: 0, "CartPole-v1", episodes=1)
    script = f"""
import sys
from rlvisitor.app.cli.main import cli
cli(["agents", "--workspace", {str(workspace.store.root)!r}], standalone_mode=False)
print(sorted({{"torch", "gymnasium", "dash", "scipy", "pandas"}} & sys.modules.keys()))
"""
    stdout = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True).stdout
    assert "Success" in stdout and stdout.endswith("[]\n")


def test_server_does_not_import_torch_gymnasium_or_umap(workspace):
    workspace.record(lambda _: 0, "CartPole-v1", episodes=1)
    workspace.embed(method="pca")
    episode = workspace.agents()[0].episodes[0].id
    script = f"""
import sys, rlvisitor
client = rlvisitor.create_app({str(workspace.store.root)!r}, authorize=lambda: True).server.test_client()
for path in ("/explore", "/_dash-layout", "/media/frame/{episode}/0.png", "/media/steps/{episode}/0"):
    assert client.get(path).status_code == 200, path
print(sorted({{"torch", "umap", "sklearn", "numba", "gymnasium"}} & sys.modules.keys()))
"""
    assert (
        subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True).stdout == "[]\n"
    )


# Unlike `monkeypatch.delitem`, `patch.dict` restores the order of the keys, which is that of the results.
@patch.dict(EXPERIMENTS, {name: EXPERIMENTS[name] for name in ("performance", "rewards")}, clear=True)
def test_boat_demo_prints_and_stores_a_diagnosis_of_the_hacked_run(cli, tmp_path, monkeypatch):
    result = cli("demo", "boat", "--episodes", 2, "--workspace", tmp_path / "ws")
    assert result.returncode == 0, result.stderr
    workspace = Workspace(tmp_path / "ws")
    agents = workspace.agents()
    assert [agent.success_rate for agent in agents] == [1, 1, 1, 0, 0, 0, *[1] * 6]
    [report] = filter(None, map(workspace.diagnosis, agents))
    assert report.agent == agents[5].id
    assert report.findings[0].sentence in result.stdout
    assert [(finding.kind, finding.cause.name) for finding in report.causes] == [
        ("reward-hacking", "reward_progress")
    ]
    # The dashboard's job links to that diagnosis. Recording and diagnosing again would only add time.
    monkeypatch.setattr("rlvisitor.app.workspace.Workspace.demo", lambda self, name: agents)
    result_params = run_task(workspace, DemoRequest(name="boat")).result_params
    assert (result_params["route"], result_params["agent"]) == ("diagnose", report.agent)
