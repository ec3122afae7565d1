"""Importing a file again completes it, under the ids of an uninterrupted import."""

import os

import pytest

from rlvisitor import Workspace
from rlvisitor.cache.repositories.embeddings import EmbeddingRepository

pytestmark = pytest.mark.filterwarnings("ignore::rlvisitor.analysis.importers.summary.ImportNotice")

THREE_AGENT_CSV = "agent,episode,x,y,reward\n" + "".join(
    f"{agent},0,{step},{index},1\n" for index, agent in enumerate(("ann", "bob", "log")) for step in range(2)
)


def describe_agents(agents):
    return sorted((agent.id, agent.title, [episode.id for episode in agent.episodes]) for agent in agents)


@pytest.fixture
def log_path(tmp_path):
    (path := tmp_path / "log.csv").write_text(THREE_AGENT_CSV)
    return path


@pytest.mark.parametrize("published_count", [1, 2, 3])
def test_rerun_completes_an_interrupted_import(workspace, tmp_path, log_path, monkeypatch, published_count):
    expected = describe_agents(Workspace(tmp_path / "reference").import_(log_path))
    replace = os.replace

    def replace_until_interrupt(*arguments):
        replace(*arguments)
        if len(list(workspace.store.root.glob("agents/*"))) == published_count:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", replace_until_interrupt)
        workspace.import_(log_path)
    assert len(workspace.agents()) == published_count
    assert describe_agents(workspace.import_(log_path)) == describe_agents(workspace.agents()) == expected
    environment = workspace.store.load_catalog().get_environment()
    assert len(EmbeddingRepository(workspace.store).list_specs(environment.key)) == 1


@pytest.mark.parametrize("deleted_index", range(3))
def test_renamed_copy_restores_a_deleted_agent_into_its_numbered_run(workspace, log_path, deleted_index):
    log_path.write_text("episode,x,y\n0,1,2\n")
    [same_name_agent] = workspace.import_(log_path)
    log_path.write_text(THREE_AGENT_CSV)
    agents = workspace.import_(log_path)
    assert {agent.spec.run for agent in agents} == {"log (2)"}
    workspace.delete(same_name_agent.id)
    workspace.delete(agents[deleted_index].id)
    workspace.import_(log_path.rename(log_path.with_name("copy.csv")))
    assert describe_agents(workspace.agents()) == describe_agents(agents)
