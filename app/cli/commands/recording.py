"""The commands that record episodes."""

from pathlib import Path
from typing import Annotated

import typer

from rlvisitor.app.cli import load_options, output
from rlvisitor.app.cli.finding_listing import format_diagnosis
from rlvisitor.app.cli.id_prefixes import resolve_agent_prefix
from rlvisitor.app.cli.options import (
    ConditionOption,
    EpisodesOption,
    JsonOption,
    MaxStepsOption,
    SeedOption,
    TrustOption,
    WorkspaceOption,
    drop_unset_options,
    open_workspace,
)
from rlvisitor.app.demos import DEFAULT_DEMO, DEMOS, find_demo

cli = typer.Typer()


@cli.command("demo")
def run_demo(
    name: Annotated[str, typer.Argument(help=f"One of: {', '.join(DEMOS)}.")] = DEFAULT_DEMO,
    episodes: EpisodesOption = None,
    seed: SeedOption = None,
    max_steps: MaxStepsOption = None,
    workspace_path: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record one of the built-in demos. The boat demo is then diagnosed."""
    with output.print_notices(), open_workspace(workspace_path, may_create=True) as workspace:
        agents = workspace.demo(name, **drop_unset_options(episodes=episodes, seed=seed, max_steps=max_steps))
    output.print_agents(agents, as_json)
    if find_demo(name).is_diagnosed and not as_json:
        titles = {agent.id: agent.title for agent in agents}
        for report in filter(None, map(workspace.diagnosis, agents)):
            output.print_result({}, "\n" + format_diagnosis(report, titles, shows_details=False), as_json)


@cli.command("record")
def run_record(
    source: Annotated[
        str,
        typer.Argument(
            metavar="PATH|AGENT",
            help="An SB3 zip, a policy file, a directory of runs, hf:OWNER/NAME, or a stored agent's id.",
        ),
    ],
    env: load_options.EnvIdOption = None,
    episodes: EpisodesOption = None,
    seed: SeedOption = None,
    max_steps: MaxStepsOption = None,
    greedy: Annotated[
        bool | None,
        typer.Option(
            "--greedy/--sample",
            help="Deterministic or sampled actions. Default: sampled only on Atari and MiniGrid.",
        ),
    ] = None,
    more: Annotated[
        bool,
        typer.Option("--more", help="Play a stored agent as its episodes were played, on the next seeds."),
    ] = False,
    condition: ConditionOption = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep recording new checkpoints, runs and logs, until Ctrl-C.")
    ] = False,
    idle_timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="With --follow: stop when no file has changed this long."),
    ] = None,
    frames: Annotated[bool, typer.Option(help="Store a rendered frame for every step.")] = True,
    name: load_options.RunNameOption = None,
    frame_stack: load_options.FrameStackOption = None,
    statistics: load_options.StatisticsOption = None,
    env_arg: load_options.EnvArgOption = None,
    wrapper: load_options.WrapperOption = None,
    custom_object: load_options.CustomObjectOption = None,
    logs: load_options.LogsOption = None,
    activation: load_options.ActivationOption = None,
    action_scaling: load_options.ActionScalingOption = None,
    pixel_max: load_options.PixelMaxOption = None,
    outputs: load_options.OutputsOption = None,
    discount: load_options.DiscountOption = None,
    module: load_options.ModuleOption = None,
    draw_now: Annotated[
        bool, typer.Option("--draw-now", help="Render frames now instead of later from a replay.")
    ] = False,
    workers: Annotated[
        int | None, typer.Option(help="Worker processes. Default: one per core, up to 8.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Record on the workers of this Dask scheduler.")
    ] = None,
    trust: TrustOption = False,
    workspace_path: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record episodes of each checkpoint, five by default."""
    options = drop_unset_options(
        episodes=episodes, seed=seed, max_steps=max_steps, greedy=greedy, frames=frames, workers=workers
    )
    with output.print_notices(), open_workspace(workspace_path, trust, may_create=True) as workspace:
        agents = workspace.record(
            source if follow or Path(source).exists() else resolve_agent_prefix(workspace.store, source),
            env,
            more=more,
            condition=condition,
            follow=follow,
            idle_timeout=idle_timeout,
            name=name,
            frame_stack=frame_stack,
            statistics=statistics,
            env_args=", ".join(env_arg or ()),
            wrappers=wrapper,
            custom_objects=", ".join(custom_object or ()),
            logs=logs,
            activation=activation,
            action_scaling=action_scaling,
            pixel_max=pixel_max,
            module=module,
            **drop_unset_options(outputs=outputs, discount=discount),
            draw_now=draw_now,
            scheduler=scheduler,
            **options,
        )
    output.print_agents(agents, as_json)
