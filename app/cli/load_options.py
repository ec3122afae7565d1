"""The options of the commands that load checkpoints."""

from typing import Annotated

import typer

from rlvisitor.analysis.core.network_options import ACTION_SCALING_DESCRIPTIONS

EnvIdOption = Annotated[
    str | None,
    typer.Option(
        metavar="ID", help="Environment id, if the files do not specify it. With --trust, module:name."
    ),
]
RunNameOption = Annotated[str | None, typer.Option(help="Name of the run.")]
FrameStackOption = Annotated[int | None, typer.Option(help="VecFrameStack size, if no config sets it.")]
StatisticsOption = Annotated[
    str | None, typer.Option(metavar="FILE|none", help="Saved VecNormalize statistics.")
]
LogsOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="DIR", help="Training logs that are not beside the checkpoints. Repeat for several."
    ),
]
EnvArgOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="Environment argument. Repeat for several.")
]
WrapperOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME(A=1)", help="Wrapper, replacing the config's. Repeat for several, innermost first."
    ),
]
CustomObjectOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=MODULE:OBJECT",
        help="An importable replacement for policy_class or an entry of policy_kwargs.",
    ),
]
ActivationOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="A state dict's activation function, such as relu or tanh.")
]
ActionScalingOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help=f"How a policy file's output becomes an action: {', '.join(ACTION_SCALING_DESCRIPTIONS)}.",
    ),
]
PixelMaxOption = Annotated[
    int | None, typer.Option(metavar="1|255", help="The value of a white pixel in a policy file's input.")
]
OutputsOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME,…", help="What a policy file's outputs are, such as q_values or logits,value."
    ),
]
DiscountOption = Annotated[
    float | None, typer.Option(help="A policy file's discount factor, to compare its values with returns.")
]
ModuleOption = Annotated[
    str | None,
    typer.Option(metavar="MODULE:CLASS", help="Your class, to load a state dict into. Requires --trust."),
]
