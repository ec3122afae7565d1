import inspect
import json
import shutil
from xml.etree import ElementTree

import gymnasium as gym
import numpy as np
import pytest
from typer.testing import CliRunner

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.checks.check_file import CheckFileError
from rlvisitor.app.cli.main import cli
from rlvisitor.app.runtime import process_pool
from rlvisitor.app.workflows.checks import stored_checks
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions
from tests.support.checked_run import TIME_LIMIT, add_regressing_run, compute_mean_return

LANDS = '[[check]]\nname = "lands"\nmetric = "success_rate"  # or mean_return\nmin = 0.9\n'
RETURN = 'metric = "mean_return"\nmin = 0\n'


@pytest.fixture(scope="module")
def recorded_root(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("recorded") / "workspace")
    add_regressing_run(workspace)
    return workspace.store.root


@pytest.fixture
def recorded(recorded_root, tmp_path):
    return Workspace(shutil.copytree(recorded_root, tmp_path / "recorded"))


@pytest.fixture
def write_checks(tmp_path):
    def write_file(*tables, text=""):
        blocks = (f'[[check]]\nname = "c{index}"\n{table}\n' for index, table in enumerate(tables))
        (path := tmp_path / "checks.toml").write_text(text + "".join(blocks))
        return path

    return write_file


@pytest.fixture
def forbid_workers(monkeypatch):
    def fail(*_arguments):
        pytest.fail("A worker was started.")

    return lambda: monkeypatch.setattr(process_pool, "_start_pool", fail)


def run_command(workspace, *arguments):
    return CliRunner().invoke(cli, [*map(str, arguments), "--workspace", str(workspace.store.root)])


def count_episodes(workspace):
    return [len(agent.episodes) for agent in workspace.store.load_catalog().agents]


def test_default_is_the_last_checkpoint_on_its_stored_episodes(recorded, write_checks, forbid_workers):
    forbid_workers()
    path, last = write_checks(RETURN, text=LANDS), recorded.agents()[-1]
    result = run_command(recorded, "check", path, "--json", "--junit", path.with_suffix(".xml"))
    lands, returns = json.loads(result.stdout)["checks"]
    assert result.exit_code == 1
    assert [lands[key] for key in ("name", "agent", "value", "passed")] == ["lands", last.id, 0, False]
    assert returns["value"] == last.mean_return == compute_mean_return(3000, range(5))
    assert {item["episode"] for item in lands["violations"]} == {info.id for info in last.episodes}
    suite = ElementTree.parse(path.with_suffix(".xml")).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert "http://127.0.0.1:8050/explore?" in suite.find("testcase/failure").text
    assert run_command(recorded, "check", path, "--only", "c0").exit_code == 0


def test_query_and_saved_query_agree_with_the_query_command(recorded, write_checks):
    matches = recorded.query("t >= 30 and action == 'LEFT'", save="late left").agents[-1]
    path = write_checks('query = "late left"\nmax = 0', "query = 't >= 30 and action == 0'\nmax = 0")
    saved, literal = recorded.check(path).checks
    assert saved.value == literal.value == matches.fraction > 0
    steps = recorded.steps(link=saved.violations[0].link)
    assert len(steps) == matches.step_count
    assert matches.step_count == sum(end - start for item in saved.violations for start, end in item.steps)


def test_agents_are_named_by_id_prefix_title_or_run(recorded, write_checks):
    first, best, last = recorded.agents()
    names = [first.id.rpartition("-")[0], best.title, "run", last.id]
    report = recorded.check(write_checks(f"{RETURN}agents = {json.dumps(names)}"))
    assert [verdict.agent for verdict in report.checks] == [first.id, best.id, last.id]


def test_missing_episodes_are_recorded_in_one_worker_and_only_once(
    recorded, write_checks, forbid_workers, monkeypatch
):
    pools, start_pool = [], process_pool._start_pool
    monkeypatch.setattr(process_pool, "_start_pool", lambda *items: pools.append(1) or start_pool(*items))
    best_id = recorded.agents()[1].id
    path = write_checks(
        f"{RETURN}episodes = 7",
        f"{RETURN}episodes = 2",
        'metric = "mean_return"\nmax_drop = 10',
        f"{RETURN}episodes = 3\nenv_args = {{ max_episode_steps = 35 }}",
        f'{RETURN}agents = "{best_id}"\nperturbation = "action-delay"\nstrength = 5',
    )
    report = recorded.check(path, workers=1)
    seven, two, drop, short, delayed = report.checks
    assert len(pools) == 1
    assert (seven.value, two.value) == (
        compute_mean_return(3000, range(7)),
        compute_mean_return(3000, [0, 1]),
    )
    assert (drop.passed, drop.baseline_agent, drop.baseline_value) == (False, best_id, TIME_LIMIT)
    assert short.value == compute_mean_return(3000, range(3), 35)
    assert delayed.episodes == 20 and delayed.value < TIME_LIMIT and "action-delay=5" in delayed.condition
    assert count_episodes(recorded) == [7, 27, 10]
    forbid_workers()
    assert recorded.check(path) == report


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('query = "t >"', "Expected a value"),
        ('query = "rewrd > 0"', "Did you mean reward"),
        ('query = "reward"', "Expected a boolean"),
        ("query = 'action == \"UP\"'", "has no value 'UP'"),
        ('query = "x > 0"', "changes with the map"),
        ('agents = "runn"\nquery = "t > 1"', "Did you mean 'run'?"),
        ('env = "CartPole-v0"\nquery = "t > 1"', "Did you mean 'CartPole-v1'?"),
        ('condition = "sampled"\nquery = "t > 1"', "There is no condition"),
        ('perturbation = "image-occlusion"\nstrength = 0.1\nquery = "t > 1"', "does not fit"),
        ('perturbation = "my.Wrapper"\nstrength = 1\nquery = "t > 1"', "--trust"),
    ],
)
def test_mistake_exits_2_before_any_recording(recorded, write_checks, forbid_workers, table, message):
    forbid_workers()
    path = write_checks(f"{RETURN}episodes = 50", f"{table}\nmax = 1")
    result = run_command(recorded, "check", path, "--junit", path.with_suffix(".xml"))
    assert (result.exit_code, result.stdout) == (2, "")
    assert "line 8: " in result.stderr and message in result.stderr
    assert message in ElementTree.parse(path.with_suffix(".xml")).find(".//error").get("message")


def test_unknown_column_of_an_unrecorded_agent_leaves_no_episode(workspace, write_checks):
    add_regressing_run(workspace, episodes=0)
    with pytest.raises(CheckFileError, match=r"line 3: .*There is no column 'rewrd'"):
        workspace.check(write_checks('query = "rewrd > 0"\nmax = 1'), workers=1)
    assert count_episodes(workspace) == [0, 0, 0]


def test_nothing_passes_vacuously(recorded, workspace, write_checks, tmp_path):
    first_id = recorded.agents()[0].id
    for target, arguments, message in (
        (recorded, [tmp_path / "missing.toml"], "No such file"),
        (recorded, [], "has no checks"),
        (recorded, [shutil.copy(write_checks(text="# Empty\n"), tmp_path / "empty.toml")], "has no checks"),
        (workspace, [shutil.copy(write_checks(RETURN), tmp_path / "valid.toml")], "no agents"),
        (recorded, [tmp_path / "valid.toml", "--only", "c1"], "no check 'c1'"),
        (recorded, [tmp_path / "valid.toml", tmp_path / "missing-run"], "missing-run"),
        (recorded, [write_checks(f'{RETURN}max_drop = 1\nagents = "{first_id}"')], "no earlier checkpoint"),
    ):
        result = run_command(target, "check", *arguments)
        assert result.exit_code == 2 and message in result.output, result.output


def test_imported_data_is_checked_as_stored(workspace, write_checks, tmp_path):
    rows = [f"{episode},{t},0,{episode},{t == 2}" for episode in (1, 2, 6) for t in range(3)]
    (tmp_path / "log.csv").write_text("\n".join(["episode,obs_0,action,reward,terminated", *rows]))
    workspace.import_(tmp_path / "log.csv")
    tables = (RETURN, f"{RETURN}episodes = 2", f"{RETURN}episodes = 4", f"{RETURN}greedy = false")
    verdicts = workspace.check(write_checks(*tables)).checks
    assert [(verdict.value, verdict.passed) for verdict in verdicts] == [
        (9, True),
        (4.5, True),
        (None, None),
        (None, None),
    ]
    assert "imported data" in verdicts[3].message


def test_every_finding_becomes_a_check_that_fails(recorded, forbid_workers):
    forbid_workers()
    findings = recorded.findings()
    assert {"regression", "failure"} <= {finding.kind for finding in findings}
    for finding in findings:
        check = recorded.add_check(finding)
        [verdict] = recorded.check(names=check.name).checks
        assert (verdict.agent, verdict.passed) == (finding.agent, False), check
        assert recorded.add_check(finding.kind, agent=finding.agent) == check
    assert len(recorded.check().checks) == len(findings)


def test_saved_query_becomes_a_check_that_can_be_deleted(recorded):
    fraction = recorded.query("t >= 30", save="late").agents[-1].fraction
    check = json.loads(run_command(recorded, "add-check", "--query", "late", "--json").stdout)["check"]
    assert check["query"] == "t >= 30" and np.isclose(check["max"], fraction / 2, rtol=0.1)
    assert run_command(recorded, "check").exit_code == 1
    assert run_command(recorded, "delete-check", "Rarely late").exit_code == 0
    assert run_command(recorded, "check").exit_code == 2
    with pytest.raises(VisitorError, match="no column 'lat'"):
        recorded.add_check(query="lat")


def test_merge_adds_new_checks_and_keeps_own(recorded, workspace):
    recorded.add_check(query="t > 1", name="both")
    recorded.add_check(query="t > 2", name="theirs")
    workspace.store.create()
    (workspace.store.root / "checks.toml").write_text("# Mine\n" + LANDS.replace("lands", "both"))
    result = workspace.merge(recorded)
    file = stored_checks.load_stored_checks(workspace.store)
    assert [(check.name, check.query) for check in file.checks] == [("both", None), ("theirs", "t > 2")]
    assert file.text.startswith("# Mine") and result.added["check"] == 1 and "'both'" in result.differences[0]
    assert not workspace.merge(recorded).added


def test_stale_or_invalid_edit_changes_nothing(recorded):
    def edit_checks(name, old_text, new_text):
        stored_checks.edit_checks(recorded.store, name, old_text, new_text, lambda *_: None)

    edit_checks("", "", LANDS)
    edit_checks("lands", LANDS, edited_text := LANDS.replace("0.9", "0.8"))
    for arguments, message in (
        (("lands", LANDS, LANDS), "changed meanwhile"),
        ((None, LANDS, ""), "changed meanwhile"),
        (("", "", LANDS), "line 2: Another check"),
        (("", "", "episodes = 5\n" + LANDS), "must start with"),
        (("lands", edited_text, LANDS + 'agents = "nobody"'), "line 5: There is no agent"),
    ):
        with pytest.raises(VisitorError, match=message):
            edit_checks(*arguments)
    assert stored_checks.read_stored_text(recorded.store) == edited_text


class CrashingWrapper(gym.Wrapper):
    def __init__(self, env, strength):
        super().__init__(env)

    def reset(self, *, seed=None, options=None):
        if seed == 2:
            raise RuntimeError("diverged")
        return super().reset(seed=seed, options=options)


def test_simulator_failure_cannot_be_told_from_the_episodes_before_it(recorded, write_checks):
    table = f'{RETURN}perturbation = "tests.app.workflows.checks.test_checks.CrashingWrapper"\nstrength = 1'
    report = Workspace(recorded.store.root, trust=True).check(write_checks(table, RETURN), workers=1)
    assert ([verdict.passed for verdict in report.checks], report.exit_status) == ([None, True], 2)
    assert "On seed 2" in report.checks[0].message and "diverged" in report.checks[0].message


def test_check_of_one_run_survives_its_renaming(recorded):
    recorded.store.add_agent(recorded.agents()[0].spec.model_copy(update={"run": "lone"}), {})
    check = recorded.add_check("regression")
    recorded.rename_run("run", "renamed")
    [verdict] = recorded.check(names=check.name).checks
    assert (verdict.agent_title, verdict.passed) == ("renamed · 3000 steps", False)


def test_check_takes_the_options_that_load_a_path():
    expected = LoadOptions.model_fields.keys() - {"name", "logs"}
    assert expected <= inspect.signature(Workspace.check).parameters.keys()
