"""The stored spec of an attached agent, whose id depends on the network and on the steps."""

from collections.abc import Sequence

from rlvisitor.analysis.agents.attachment.inputs import format_parts
from rlvisitor.analysis.core.catalog import AgentEntry, Catalog
from rlvisitor.analysis.core.formatting import make_unique_name
from rlvisitor.analysis.core.run_paths import choose_path_names, is_path_source
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.app.workflows.attachment.evaluation import Evaluation
from rlvisitor.app.workflows.attachment.imported_steps import ImportedSteps
from rlvisitor.cache.io.ids import make_id

# The fields that describe the network, and not the environment that it may have been recorded in.
NETWORK_FIELDS = ("kind", "algorithm", "recurrent", "training_step", "observation", "action")


def build_specs(
    evaluations: Sequence[Evaluation],
    data: ImportedSteps,
    data_agent: AgentEntry,
    catalog: Catalog,
    run_name: str | None,
) -> list[AgentSpec]:
    """Return the spec of each evaluation. One that was attached before gets its stored spec back."""
    agents = [agent for agent in catalog.agents if agent.spec.env.id == data.spec.env.id]
    stored_specs = [agent.stored_spec for agent in agents]
    used_runs = {name for agent in agents for name in (agent.spec.run, agent.stored_spec.run)}
    path_names = choose_path_names(
        {item.spec.source: item.spec.algorithm for item in evaluations if is_path_source(item.spec.source)}
    )
    has_several_runs = len({item.spec.source for item in evaluations}) > 1
    specs = []
    for evaluation in evaluations:
        network = evaluation.spec
        policy_name = path_names.get(network.source, network.run)
        default_run = f"{policy_name} on {data_agent.title}"
        if run_name:
            default_run = f"{run_name} {policy_name}" if has_several_runs else run_name
        # A digest, so that no command takes it for a directory to record or follow.
        origin = default_run if run_name else network.source or network.run
        source = make_id("", repr((origin, data.agent_id, evaluation.attachment.inputs)).encode())
        spec = _build_spec(evaluation, data, data_agent.title, source)
        siblings = [other for other in stored_specs if other.source == source]
        identity = spec.fingerprint, spec.training_step
        if stored_spec := next(
            (item for item in siblings if (item.fingerprint, item.training_step) == identity), None
        ):
            specs.append(stored_spec)
            continue
        run = siblings[0].run if siblings else make_unique_name(default_run, used_runs)
        name = make_unique_name(network.name, {sibling.name for sibling in siblings})
        specs.append(spec.model_copy(update={"run": run, "name": name}))
        stored_specs.append(specs[-1])
        used_runs.add(run)
    return specs


def _build_spec(evaluation: Evaluation, data: ImportedSteps, data_title: str, source: str) -> AgentSpec:
    network, attachment = evaluation.spec, evaluation.attachment
    episode_ids = [info.id for info in data.episodes]
    has_returns = attachment.reproduces_actions and all(
        info.total_reward is not None for info in data.episodes
    )
    input_lines = [
        f"Input {item.part.key}".strip() + f": {format_parts(item.sources)}"
        for item in evaluation.inputs
        if len(data.spec.observation) > 1
    ]
    identity = network.fingerprint, network.action, network.critic, attachment.inputs, episode_ids
    return AgentSpec(
        **{name: getattr(network, name) for name in NETWORK_FIELDS},
        name="",
        run="",
        source=source,
        fingerprint=make_id("", repr(identity).encode()),
        env=data.spec.env,
        replayable=False,
        # Its values estimate the returns of its own actions.
        critic=network.critic if has_returns else None,
        pipeline=(f"Attached to {data_title}. {attachment.text}", *input_lines, *network.pipeline),
        text_categories=data.spec.text_categories,
        coordinates=data.spec.coordinates if network.observation == data.spec.observation else None,
        attachment=attachment,
    )
