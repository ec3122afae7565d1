"""Ids hash class and field names, so a rename could change them silently. These literals must not change."""

from rlvisitor.app.workflows.comparison.disagreements import DisagreementOptions
from rlvisitor.app.workflows.trees.training import TreeOptions
from rlvisitor.cache.io.ids import format_hashed_text
from rlvisitor.cache.repositories.training_progress import TrainingLog
from tests.support.envs import balance_pole, create_linear_policy


def test_checkpoint_id(format_2, workspace):
    [agent] = workspace.record(format_2.inputs / "normalised", "CartPole-v1", episodes=1, max_steps=1)
    assert agent.id == "ppo-model-128-steps-1892d2a6"


def test_module_and_callable_ids(workspace):
    options = {"episodes": 1, "max_steps": 1}
    [module] = workspace.record(create_linear_policy(0, 0, 1, 1), "CartPole-v1", name="module", **options)
    [function] = workspace.record(balance_pole, "CartPole-v1", name="lean", **options)
    assert (module.id, function.id) == ("module-b65d896c", "lean-9a99709d")


def test_imported_agent_id(format_2, workspace):
    [agent] = workspace.import_(format_2.inputs / "rollouts.csv")
    assert agent.id == "rollouts-c2b592ba"


def test_builtin_and_custom_rollout_set_ids(format_2, workspace, monkeypatch):
    workspace.outcomes("swm", rollouts=4, horizon=5)
    workspace.outcomes(format_2.load_domain(monkeypatch), rollouts=4)
    builtin, custom = workspace.outcome_sets()
    assert (builtin.id, custom.id, custom.version) == ("swm-a02677b9", "fishery-20d4ccfa", "c6f15fe4")


def test_embedding_id(format_2):
    format_2.workspace.delete("pca-2b7a91a2")
    assert format_2.workspace.embed("CartPole-v1", method="pca").id == "pca-2b7a91a2"


def test_branch_cache_key(format_2):
    episode_id = "ppo-model-128-steps-1892d2a6_s0-greedy"
    action = format_2.get_agent("sb3").spec.action.names[0]
    result = format_2.workspace.what_if(episode_id, 2, action=action, rollouts=2, horizon=5)
    assert result.key == "ppo-model-128-steps-1892d2a6-98029c3c"


def test_training_log_name(workspace):
    options = TreeOptions(env="MountainCar-v0", leaves=4, steps=20_000)
    TrainingLog(workspace.store, options).write(options)
    assert [path.name for path in workspace.store.root.glob("results/trainings/*")] == [
        "treeoptions-bb4dcecb.json"
    ]


def test_hashed_text_does_not_depend_on_class_name():
    class RenamedOptions(DisagreementOptions):
        pass

    assert format_hashed_text("a", RenamedOptions()) == "('a', DisagreementOptions(count=5, horizon=30))"
