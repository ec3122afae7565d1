"""Recording more episodes of a stored agent, and deleting one of its conditions."""

import json
import warnings

import pytest
from typer.testing import CliRunner

from rlvisitor import VisitorError
from rlvisitor.app.cli.main import cli
from rlvisitor.app.jobs.actions import submit_additional_recording
from rlvisitor.app.jobs.job_queue import JobQueue
from rlvisitor.app.jobs.requests import load_request
from rlvisitor.app.jobs.tasks import run_task
from rlvisitor.app.workflows.deletion import make_condition_item_id, plan_deletion
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import record_agent_in_process
from tests.support.held_objects import release_held_objects
from tests.support.stored_agents import add_stump

pytestmark = pytest.mark.usefixtures("in_process_pool")

CAPPED = "sampled, max 10 steps"


@pytest.fixture
def agent_id(workspace):
    """An agent with the default condition on seeds 0 and 1, and `CAPPED`, without frames, on 7 to 9."""
    agent_id = add_stump(workspace)
    for options in (
        RecordOptions(episodes=2),
        RecordOptions(episodes=3, seed=7, max_steps=10, greedy=False, frames=False),
    ):
        record_agent_in_process(workspace.store, agent_id, options, trust=False)
    return agent_id


def get_seeds_by_condition(workspace, agent_id):
    agent = workspace.store.load_catalog().get_agent(agent_id)
    return {group.name: [info.seed for info in group.episodes] for group in agent.conditions}


def run_command(workspace, *arguments):
    return CliRunner().invoke(
        cli, [*arguments, "--workspace", str(workspace.store.root)], catch_exceptions=False
    )


def test_more_continues_the_default_condition_after_the_highest_seed(workspace, agent_id):
    [agent] = workspace.record(agent_id, more=True, episodes=2)
    assert get_seeds_by_condition(workspace, agent_id) == {"deterministic": [0, 1, 10, 11], CAPPED: [7, 8, 9]}
    assert all(info.has_deferred_frames for info in agent.default_group.episodes)


def test_more_continues_a_named_condition_without_frames(workspace, agent_id):
    run_command(workspace, "record", "run-stump", "--more", "--condition", CAPPED, "--episodes", "1")
    assert get_seeds_by_condition(workspace, agent_id) == {"deterministic": [0, 1], CAPPED: [7, 8, 9, 10]}
    episode = workspace.episode(f"{agent_id}_s10")
    assert (len(episode), episode.frames) == (10, None)


def test_more_continues_an_agent_that_has_only_other_settings(workspace):
    agent_id = add_stump(workspace)
    workspace.record(agent_id, episodes=1, max_steps=3, draw_now=True, env_args={"sutton_barto_reward": True})
    [agent] = workspace.record(agent_id, more=True, episodes=1)
    name = "deterministic, max 3 steps, sutton_barto_reward=True"
    assert get_seeds_by_condition(workspace, agent_id) == {name: [0, 1]}
    assert (agent.returns, len(workspace.episode(agent.episodes[1]).arrays["frames"])) == ([0, 0], 4)


def test_job_gives_all_agents_the_same_seeds(workspace, agent_id, tmp_path):
    store, job_queue = workspace.store, JobQueue(tmp_path / "jobs", 1)
    other_spec = store.read_agent_spec(agent_id).model_copy(update={"name": "other"})
    other_id = store.add_agent(other_spec, store.read_agent_files(agent_id))
    submit_additional_recording(job_queue, workspace.agents(), "2 agents", 2, CAPPED)
    [job] = job_queue.list_jobs()
    run_task(workspace, load_request(job.request_json))
    assert job.is_active_recording
    assert get_seeds_by_condition(workspace, agent_id)[CAPPED] == [7, 8, 9, 10, 11]
    assert get_seeds_by_condition(workspace, other_id) == {"deterministic": [10, 11]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"more": True, "condition": "windy"}, f"no condition 'windy'.*'{CAPPED}'"),
        ({"more": True, "max_steps": 5}, "cannot be combined with `max_steps`"),
        ({"more": True, "seed": 3}, "cannot be combined with `seed`"),
        ({"more": True, "env_args": "a=1"}, "cannot be combined with `env_args`"),
        ({"condition": CAPPED}, "requires `more`"),
    ],
)
def test_invalid_options_record_nothing(workspace, agent_id, options, message):
    with pytest.raises(VisitorError, match=message):
        workspace.record(agent_id, **options)
    assert len(workspace.agents()[0].episodes) == 5


def test_more_requires_a_stored_policy(workspace):
    [agent] = workspace.record(lambda _: 0, "CartPole-v1", episodes=1)
    release_held_objects(agent.spec)
    with pytest.raises(VisitorError, match="no policy to record more with"):
        workspace.record(agent, more=True)
    with pytest.raises(VisitorError, match=r"no agent 'model\.zip'"):
        workspace.record("model.zip", more=True)


def test_command_prints_a_note_for_a_smaller_cap(workspace, agent_id):
    result = run_command(workspace, "record", agent_id, "--max-steps", "20", "--episodes", "2", "--json")
    assert "Note: Did not record 2 episodes with max_steps=20" in result.stderr
    assert json.loads(result.stdout)["agents"][0]["episodes"] == 5


def test_deleting_a_condition_reports_its_labels_and_keeps_the_others(workspace, agent_id):
    workspace.labels.add("lean", {f"{agent_id}_s7": [(0, 3)], f"{agent_id}_s0-greedy": [(0, 2)]})
    plan = plan_deletion(workspace.store, [make_condition_item_id(agent_id, CAPPED)])
    assert plan.summary.startswith("3 recorded episodes will be deleted")
    result = run_command(workspace, "delete", agent_id, "--condition", CAPPED, "--dry-run")
    assert f"Would delete the condition '{CAPPED}'" in result.stdout
    with pytest.warns(match="Label 'lean' has 3 of its 5 steps"):
        workspace.delete(agent_id, condition=CAPPED)
    assert get_seeds_by_condition(workspace, agent_id) == {"deterministic": [0, 1]}


def test_ids_of_a_deleted_condition_are_not_reused_for_other_steps(workspace, agent_id):
    run_command(workspace, "delete", agent_id, "--condition", CAPPED)
    [agent] = workspace.record(agent_id, seed=7, episodes=1, greedy=False)
    [info] = agent.find_group("sampled").episodes
    assert info.id.startswith(f"{agent_id}_s7-")


@pytest.mark.parametrize(
    ("name", "message"), [("sampled", "no condition 'sampled'"), ("", "must be the name")]
)
def test_deleting_an_unknown_condition_deletes_nothing(workspace, agent_id, name, message):
    with pytest.raises(VisitorError, match=message):
        workspace.delete(agent_id, condition=name)
    assert len(workspace.agents()[0].episodes) == 5


def test_deleting_a_condition_in_a_bundle(workspace, tmp_path):
    (path := tmp_path / "steps.csv").write_text("episode,x,action,reward\n0,0.5,0,1\n0,0.6,1,2\n1,0.7,0,3\n")
    with warnings.catch_warnings(action="ignore"):
        [agent] = workspace.import_(path)
    workspace.delete(agent, condition="as recorded")
    assert [entry.episodes for entry in workspace.agents()] == [()]
