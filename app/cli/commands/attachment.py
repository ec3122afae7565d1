"""The `attach` command."""

from pathlib import Path
from typing import Annotated

import typer

from rlvisitor.analysis.core.warning_capture import collect_warnings
from rlvisitor.app.cli import load_options
from rlvisitor.app.cli.id_prefixes import expand_agent_id, resolve_agent_prefix
from rlvisitor.app.cli.options import (
    JsonOption,
    TrustOption,
    WorkspaceOption,
    drop_unset_options,
    open_workspace,
)
from rlvisitor.app.cli.output import print_agents, print_message, print_result
from rlvisitor.app.workflows.recording.stored_episodes import RecordingNotice

cli = typer.Typer()


@cli.command("attach")
def run_attach(
    policy: Annotated[
        str, typer.Argument(help="An SB3 zip, a state dict, an ONNX file, a run directory or an agent id.")
    ],
    data: Annotated[
        str, typer.Argument(callback=expand_agent_id, help="An imported agent's id, or a unique prefix.")
    ],
    inputs: Annotated[
        str | None,
        typer.Option(metavar="PART,…", help="The observation parts that the network takes, in order."),
    ] = None,
    episodes: Annotated[int | None, typer.Option(help="Use only the first N episodes.")] = None,
    name: load_options.RunNameOption = None,
    statistics: load_options.StatisticsOption = None,
    custom_object: load_options.CustomObjectOption = None,
    activation: load_options.ActivationOption = None,
    action_scaling: load_options.ActionScalingOption = None,
    action_bounds: Annotated[
        str | None, typer.Option(metavar="LOW,HIGH", help="The bounds of a policy file's continuous actions.")
    ] = None,
    action_count: Annotated[
        int | None, typer.Option(help="The number of discrete actions, if the data lacks the last ones.")
    ] = None,
    pixel_max: load_options.PixelMaxOption = None,
    outputs: load_options.OutputsOption = None,
    discount: load_options.DiscountOption = None,
    module: load_options.ModuleOption = None,
    workers: Annotated[int | None, typer.Option(help="Default: one per core, up to 8.")] = None,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Evaluate a network on imported trajectories, without a simulator."""
    options = drop_unset_options(
        inputs=inputs,
        episodes=episodes,
        name=name,
        statistics=statistics,
        custom_objects=", ".join(custom_object) if custom_object else None,
        activation=activation,
        action_scaling=action_scaling,
        action_bounds=action_bounds,
        action_count=action_count,
        pixel_max=pixel_max,
        outputs=outputs,
        discount=discount,
        module=module,
        workers=workers,
    )
    with collect_warnings(RecordingNotice) as notices, open_workspace(workspace_root, trust) as workspace:
        source = policy if Path(policy).exists() else resolve_agent_prefix(workspace.store, policy)
        agents = workspace.attach(source, data, **options)
    if not as_json:
        # The first line is the agreement, which the table reports for each agent.
        for pipeline in dict.fromkeys(agent.spec.pipeline[1:] for agent in agents):
            if lines := [line for line in pipeline if f"{line}." not in notices]:
                print_result({}, "\n".join(lines), as_json=False)
    print_agents(agents, as_json, notices=notices)
    for notice in notices:
        print_message(f"Note: {notice}")
