"""A sweep: one perturbation at several strengths, each of which is a condition."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from rlvisitor.analysis.core.arguments import ArgumentValues
from rlvisitor.analysis.core.conditions import Condition, format_argument
from rlvisitor.analysis.core.errors import VisitorError, validate_name, wrap_validation_errors
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.perturbation import Perturbation
from rlvisitor.analysis.envs.argument_parsing import parse_values
from rlvisitor.analysis.envs.perturbations.registry import PERTURBATIONS, validate_strength

ENV_PREFIX = "env."
MAX_STRENGTHS = 50

RawSweeps = str | Sequence[str] | Mapping[str, Any] | None
"""Texts such as "action-delay=0,2,5", or the strengths by name, where None selects the default ones."""


class Sweep(FrozenModel):
    """A perturbation and its strengths. `create_sweep` validates them."""

    name: str
    """A key of `PERTURBATIONS`, `env.NAME` for an environment argument, or a wrapper's import path."""
    strengths: ArgumentValues

    @property
    def argument_name(self) -> str | None:
        return self.name.removeprefix(ENV_PREFIX) if self.name.startswith(ENV_PREFIX) else None

    @property
    def is_builtin(self) -> bool:
        return self.name in PERTURBATIONS

    @property
    def is_custom(self) -> bool:
        return not (self.is_builtin or self.argument_name)

    def format_strength(self, strength: Any) -> str:
        """Format `strength` as in a condition's name, where a digest replaces a value that may be private."""
        return format_argument(self.argument_name or "", strength)

    def get_condition(self, base_condition: Condition, strength: Any) -> Condition:
        """Return `base_condition` at `strength`. The neutral strength leaves it unchanged."""
        if self.argument_name:
            env_args = {**base_condition.env_args, self.argument_name: strength}
            return Condition(base_condition.greedy, None, env_args)
        if self.is_builtin and strength == PERTURBATIONS[self.name].neutral_strength:
            return base_condition
        perturbation = Perturbation(name=self.name, strength=strength)
        return Condition(base_condition.greedy, None, base_condition.env_args, perturbation=perturbation)

    def get_reference(self, base_condition: Condition) -> tuple[Any, Condition]:
        """Return the strength and the condition that the others are tested against.

        An argument or a custom wrapper has no known neutral strength, so its first one is the reference. If
        it has only one, the reference is `base_condition`, with the strength None.
        """
        if self.is_builtin:
            return PERTURBATIONS[self.name].neutral_strength, base_condition
        if len(self.strengths) == 1:
            return None, base_condition
        return self.strengths[0], self.get_condition(base_condition, self.strengths[0])

    def list_conditions(self, base_condition: Condition) -> list[Condition]:
        """Return the distinct conditions to play, starting with the reference."""
        conditions = (self.get_condition(base_condition, strength) for strength in self.strengths)
        return [*dict.fromkeys([self.get_reference(base_condition)[1], *conditions])]


def create_sweep(name: str, strengths: Sequence[Any] | None = None) -> Sweep:
    """Validate a sweep and remove its repeated strengths. None selects a built-in's default strengths."""
    name = name.strip().replace(":", ".")
    if "." not in name:
        validate_name(name, [*PERTURBATIONS, f"{ENV_PREFIX}NAME", "module.Wrapper"], "perturbation")
        strengths = PERTURBATIONS[name].default_strengths if strengths is None else strengths
    elif not all(part.isidentifier() for part in name.split(".")) or name == f"{ENV_PREFIX}render_mode":
        raise VisitorError(
            f"{name!r} is neither an environment argument to vary nor a wrapper's import path."
        )
    if not strengths or len(strengths) > MAX_STRENGTHS:
        raise VisitorError(
            f"{name} needs 1 to {MAX_STRENGTHS} strengths, as in {name}=0,1,2, got {len(strengths or ())}."
        )
    with wrap_validation_errors():
        sweep = Sweep(name=name, strengths=[*strengths])
        for strength in () if sweep.argument_name else sweep.strengths:
            if not is_number(strength):
                raise VisitorError(f"A strength of {name} must be a finite number, got {strength!r}.")
            if sweep.is_builtin:
                validate_strength(name, strength)
            else:
                Perturbation(name=name, strength=strength)
    strengths_by_text = {sweep.format_strength(strength): strength for strength in sweep.strengths}
    return Sweep(name=name, strengths=[*strengths_by_text.values()])


def parse_sweeps(raw_sweeps: RawSweeps) -> tuple[Sweep, ...]:
    """Parse and validate sweeps. The strengths of a repeated name are concatenated."""
    items: list[tuple[str, Any]] = []
    if isinstance(raw_sweeps, Mapping):
        # `tolist` converts NumPy's arrays and scalars.
        for name, strengths in raw_sweeps.items():
            values = strengths.tolist() if hasattr(strengths, "tolist") else strengths
            is_single_value = not (values is None or isinstance(values, list | tuple | range))
            items.append((str(name), [values] if is_single_value else values))
    else:
        for text in [raw_sweeps] if isinstance(raw_sweeps, str) else raw_sweeps or ():
            name, equals, values_text = str(text).partition("=")
            items.append((name, parse_values(values_text, name.strip()) if equals else None))
    strengths_by_name: dict[str, list[Any]] = {}
    for sweep in (create_sweep(*item) for item in items):
        strengths_by_name.setdefault(sweep.name, []).extend(sweep.strengths)
    return tuple(create_sweep(*item) for item in strengths_by_name.items())


def is_number(value: object) -> bool:
    """Return whether `value` is a finite float, or an int that a float represents exactly."""
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, int) and not isinstance(value, bool) and abs(value) <= 2**53
