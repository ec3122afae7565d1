"""The interface of a vectorised simulator with a parametric policy."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError

CONSTANT = "constant"
"""The name of the policy parameter that `Domain.scores` uses as the bias term."""
DONE = "done"
"""The name of the output of `Domain.step` that terminates a rollout."""

Columns = dict[str, Array]
"""Arrays by name, each with one row per rollout."""


# The repr of this class is hashed into a custom domain's version, so its name and fields must not change.
@dataclass(frozen=True)
class Parameter:
    """A reward weight or a policy parameter of a `Domain`.

    Attributes:
        name: For a reward weight, the output of `Domain.step` that it multiplies. For a parameter of the
            default policy, the observed variable that it multiplies, or "constant" for the bias.
        default: The value that is used unless another is given.
        label: The text beside its input field on the Outcomes page. Defaults to `name`.
        scale: For a policy parameter, the initial standard deviation of the search in `Workspace.optimize`.
    """

    name: str
    default: float
    label: str = ""
    scale: float = 1.0


class PictureKey(NamedTuple):
    """The colour legend for the images that `Domain.picture` returns.

    Attributes:
        meaning: The legend's title, such as "Years since burn".
        low: The label of the scale's lower end.
        high: The label of the scale's upper end.
        colours: The scale's evenly spaced CSS colours, from low to high.
    """

    meaning: str
    low: str
    high: str
    colours: tuple[str, ...]


class Domain(ABC):
    """A vectorised simulator with a parametric policy, for `Workspace.outcomes` and `Workspace.optimize`.

    A subclass sets `name`, `actions`, `rewards` and `parameters`, and implements `start`, `observe` and
    `step`. Every method except `picture` works on a batch: a state is a dict of arrays whose first axis is
    the rollout. All randomness must come from the `luck` argument, which holds pre-sampled noise that is
    uniform in [0, 1). A seed then determines a rollout, and policies can be compared with common random
    numbers.

    Attributes:
        name: A unique name. "wildfire" and "swm" are reserved.
        actions: The name of each discrete action.
        rewards: The reward weights. The reward is the weighted sum of the outputs of `step` with these names.
        parameters: The policy's parameters.
        policies: Preset policies by name, each with one value for each of `parameters`.
        horizon: The default maximum number of steps in a rollout.
        start_draws: The number of noise columns that `start` receives.
        draws: The number of noise columns that `observe` and `step` receive.
        samples: If True, actions are sampled from the softmax of `scores`. If False, they are its argmax.
        lasting: The observed Markov variables, which carry over between steps. Trajectory stitching (MFMC
            and MFMCi) requires them, and joins transitions where they match.
        passing: The observed exogenous variables, which are sampled independently at each step, such as the
            weather. For stitching, every variable that the policy reads must be in `lasting` or `passing`.
        time_unit: The display name of one step, such as "year".
        units: Display units by variable name.
        picture_key: The colour legend of `picture`.
        search_rollouts: The number of rollouts that evaluate each candidate of a policy search.
        version: Increment it when the domain's behaviour changes, to mark stored rollout sets as outdated.
            A change to a custom domain's module or to its instance attributes is detected without it.
    """

    name: str
    actions: tuple[str, ...]
    rewards: tuple[Parameter, ...]
    parameters: tuple[Parameter, ...]
    policies: Mapping[str, Sequence[float]] = MappingProxyType({})
    horizon = 100
    start_draws = 1
    draws = 1
    samples = False
    lasting: tuple[str, ...] = ()
    passing: tuple[str, ...] = ()
    time_unit = "step"
    units: Mapping[str, str] = MappingProxyType({})
    picture_key: PictureKey | None = None
    search_rollouts = 64
    version = 1

    @abstractmethod
    def start(self, luck: Array) -> Columns:
        """Sample a batch of initial states.

        Args:
            luck: Uniform noise of shape (rollouts, `start_draws`).

        Returns:
            The state's arrays by name, each with one row per rollout and any further axes.
        """

    @abstractmethod
    def observe(self, state: Columns, luck: Array) -> Columns:
        """Compute the variables that the policy observes.

        Args:
            state: A batch of states.
            luck: Uniform noise of shape (rollouts, `draws`). The following `step` receives the same noise.

        Returns:
            An array of shape (rollouts,) for each variable. "return", "reward" and "action" are reserved.
        """

    @abstractmethod
    def step(self, state: Columns, luck: Array, actions: Array) -> tuple[Columns, Columns]:
        """Apply one action in each rollout.

        Args:
            state: A batch of states, which may be modified in place.
            luck: The noise that `observe` received for this state.
            actions: Indices into `self.actions`, of shape (rollouts,).

        Returns:
            The next state, and the step's outputs by name, each of shape (rollouts,). The outputs include
            every component in `rewards`, unweighted, and their names differ from the observed variables'.
            The optional output "done" terminates a rollout.
        """

    def scores(self, parameters: Array, seen: Columns) -> Array:
        """Compute the policy's score for each action.

        The default is a linear policy for two actions. The first scores 0. The second scores the sum of each
        parameter times the observed variable with its name, plus the parameter "constant".

        Args:
            parameters: The policy parameters, of shape (rollouts, len(`self.parameters`)).
            seen: The observations, as returned by `observe`.

        Returns:
            An array of shape (rollouts, len(`self.actions`)).
        """
        terms = (
            values * (1 if parameter.name == CONSTANT else seen[parameter.name])
            for parameter, values in zip(self.parameters, parameters.T, strict=True)
        )
        linear_score = sum(terms, np.zeros(len(parameters)))
        return np.column_stack([np.zeros_like(linear_score), linear_score])

    def picture(self, state: Columns) -> Array | None:
        """Render the state of one rollout.

        Args:
            state: One state, without the batch axis.

        Returns:
            An RGB array of shape (height, width, 3) and dtype uint8, or None (the default) for no image.
        """
        return None


def resolve_parameters(
    parameters: Sequence[Parameter], overrides: Mapping[str, object], kind: str
) -> dict[str, float]:
    """Return the value of each of `parameters` by name: its value in `overrides`, or else its default.

    Raises:
        VisitorError: If `overrides` has an unknown name or an invalid number. The message calls the
            parameter a `kind`, such as "reward weight".
    """
    values = {parameter.name: parameter.default for parameter in parameters}
    for name, value in overrides.items():
        if name not in values:
            raise VisitorError(f"Unknown {kind} {name!r}. Valid names: {', '.join(values) or 'none'}.")
        try:
            values[name] = float(value)  # type: ignore[arg-type]
        except TypeError, ValueError:
            values[name] = np.nan
        if not abs(values[name]) < 1e15:
            raise VisitorError(f"The {kind} {name!r} must be a number of magnitude < 1e15, got {value!r}.")
    return values
