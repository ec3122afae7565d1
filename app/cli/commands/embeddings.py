"""Commands that create and query embeddings."""

from typing import Annotated

import typer

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.embedding.settings import Method, Source
from rlvisitor.app.cli.options import (
    AgentArgument,
    ConditionOption,
    EnvOption,
    EpisodeArgument,
    JsonOption,
    StepArgument,
    TrustOption,
    WorkspaceOption,
    build_agent_option,
    drop_unset_options,
    open_workspace,
)
from rlvisitor.app.cli.output import print_result

cli = typer.Typer()


@cli.command("embed")
def run_embed(
    source: Annotated[Source | None, typer.Option(help="Default: observations.")] = None,
    method: Annotated[Method | None, typer.Option(help="Default: umap, or imported coordinates.")] = None,
    env: EnvOption = None,
    encoder: Annotated[
        str | None, build_agent_option("Agent whose activations are embedded. Default: highest mean return.")
    ] = None,
    layer: Annotated[
        str | None, typer.Option(help="A name that `layers` lists. Default: the last hidden layer.")
    ] = None,
    neighbours: Annotated[
        int | None, typer.Option(help="n_neighbors of the UMAP methods. Default: 12.")
    ] = None,
    min_distance: Annotated[
        float | None, typer.Option(help="min_dist of the UMAP methods. Default: 0.1.")
    ] = None,
    perplexity: Annotated[float | None, typer.Option(help="Perplexity of t-SNE. Default: 30.")] = None,
    seed: int | None = None,
    x: Annotated[str | None, typer.Option(metavar="COLUMN", help="With --method columns.")] = None,
    y: Annotated[str | None, typer.Option(metavar="COLUMN", help="With --method columns.")] = None,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fit a map (a 2-D embedding) of all episodes of an environment."""
    settings = drop_unset_options(
        source=source,
        method=method,
        encoder=encoder,
        layer=layer,
        neighbours=neighbours,
        min_distance=min_distance,
        perplexity=perplexity,
        seed=seed,
        x=x,
        y=y,
    )
    with open_workspace(workspace_root, trust) as workspace:
        spec = workspace.embed(env, **settings)
    environment = workspace.store.load_catalog().get_environment(spec.environment)
    state_count = sum(episode.length for episode in environment.episodes)
    subject = f"{format_count(state_count, 'state')} of {environment.title}"
    message = f"Mapped {subject}: {spec.settings.title} ({spec.id})."
    print_result({"states": state_count, "map": spec.id, "env": environment.title}, message, as_json)


@cli.command("maps")
def run_maps(workspace_root: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """List the maps, newest first."""
    with open_workspace(workspace_root) as workspace:
        records = [
            {"id": spec.id, "env": spec.environment, "title": spec.settings.title}
            for spec in workspace.maps()
        ]
    lines = ["{id}  {title}, {env}".format(**record) for record in records]
    print_result({"maps": records}, "\n".join(lines) or "None. `rlvisitor embed` creates one.", as_json)


@cli.command("layers")
def run_layers(
    agent: AgentArgument,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the layers of an agent's network, for `embed --layer`."""
    with open_workspace(workspace_root, trust) as workspace:
        titles_by_name = workspace.layers(agent)
    print_result(
        {"layers": titles_by_name},
        "\n".join(f"{name}  {title}" for name, title in titles_by_name.items()),
        as_json,
    )


@cli.command("fidelity")
def run_fidelity(
    env: EnvOption = None,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the k-nearest-neighbour recall of the latest map."""
    with open_workspace(workspace_root, trust) as workspace:
        quality = workspace.fidelity(env)
    if not quality.neighbours:
        raise VisitorError("The map has too few unique states to compute its neighbour recall.")
    message = f"The map keeps {quality.recall:.0%} of a state's {quality.neighbours} nearest neighbours."
    print_result({"recall": quality.recall, "neighbours": quality.neighbours}, message, as_json)


@cli.command("similar")
def run_similar(
    episode: EpisodeArgument,
    t: StepArgument,
    count: int = 10,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the states nearest to a step's state, in the feature space of the latest map."""
    with open_workspace(workspace_root, trust) as workspace:
        steps = workspace.similar(episode, t, count)
    lines = [f"{step.distance:7.3f}  {step.episode} step {step.t}" for step in steps]
    print_result({"similar": [step._asdict() for step in steps]}, "\n".join(lines) or "None.", as_json)


@cli.command("decisions")
def run_decisions(
    radius: Annotated[
        float | None, typer.Option(help="Merge radius, as a fraction of the map's size.")
    ] = None,
    count: int | None = None,
    condition: ConditionOption = None,
    env: EnvOption = None,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank the decision points, where episodes diverge, on the latest map of observations."""
    with open_workspace(workspace_root) as workspace:
        decision_points = workspace.decisions(
            env, **drop_unset_options(radius=radius, count=count, condition=condition)
        )
        conditions = workspace.store.load_catalog().get_environment(env).conditions
    lines = [
        f"{point.score:7.1f}  {point.episode} step {point.t}: {len(point.branches)} branches"
        for point in decision_points
    ]
    result = {"decisions": [point.model_dump() for point in decision_points]}
    text = "\n".join(lines) or "The episodes never diverge."
    if len(conditions) > 1:
        text = f"Condition: {condition or conditions[0].name}. --condition selects another.\n{text}"
    print_result(result, text, as_json)
