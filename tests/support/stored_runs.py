"""Stored runs with paths and hyperparameters, without training or recording."""

from rlvisitor.analysis.core.run_paths import format_run_name, split_path
from rlvisitor.app.workflows.recording.naming import assign_unique_names
from rlvisitor.app.workflows.recording.run_settings import save_hyperparameters
from tests.support.step_tables import make_agent_spec


def add_run(workspace, path, settings=None, steps=(100,), name=None, weights=None, algorithm="PPO"):
    """Store checkpoints as `record PATH` would, and return their ids. `weights` defaults to `path`."""
    store = workspace.store
    specs = [
        make_agent_spec(
            f"{step} steps",
            run=name or format_run_name(split_path(path)[-1], algorithm),
            algorithm=algorithm,
            source=path,
            training_step=step,
            fingerprint=f"{weights or path} {step}" if step else "initial",
        )
        for step in steps
    ]
    agent_ids = [store.add_agent(spec, {}) for spec in assign_unique_names(specs, store.load_catalog(), name)]
    agent = store.load_catalog().get_agent(agent_ids[0])
    if not name:
        store.run_records.set_fields(agent.spec.env.id, agent.run_key, is_named_by_path=True)
    save_hyperparameters(store, agent, settings or {})
    return agent_ids


def add_sweep(workspace):
    """Store two learning rates on two seeds, one run at a time."""
    for name, learning_rate in (("lr3e-3", 3e-3), ("lr3e-4", 3e-4)):
        for seed in range(2):
            settings = {"learning_rate": learning_rate, "gamma": 0.99, "seed": seed}
            add_run(workspace, f"/sweep/{name}/seed{seed}", settings)


def get_group_members(workspace):
    return {group.name: [run.name for run in group.runs] for group in workspace.runs()}
