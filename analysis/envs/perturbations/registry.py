"""The built-in perturbations. This module imports no simulator."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, cast

from rlvisitor.analysis.core.errors import VisitorError, create_trust_error, format_error, validate_name
from rlvisitor.analysis.core.perturbation import RANDOM_POLICY, Perturbation
from rlvisitor.analysis.core.specs import AgentSpec

if TYPE_CHECKING:
    from rlvisitor.analysis.envs.space_specs import Env

MAX_STEP_STRENGTH = 1000
STEP_RANGE, FRACTION_RANGE, NOISE_RANGE, SCALE_RANGE = (0, MAX_STEP_STRENGTH), (0, 1), (0, 1e6), (1e-3, 1e3)


def _check_nothing(_spec: AgentSpec) -> None:
    return None


@dataclass(frozen=True)
class PerturbationKind:
    """One built-in perturbation."""

    factory_path: str
    """The "module:name" in this package of a callable `(env, strength)` that returns the perturbed `env`."""
    unit: str
    """What the strength measures."""
    default_strengths: tuple[float, ...]
    """In ascending order, including `neutral_strength`."""
    strength_range: tuple[float, float]
    neutral_strength: float = 0
    is_integer: bool = False
    get_fit_error: Callable[[AgentSpec], str | None] = _check_nothing
    """Returns why the perturbation does not fit an agent's spaces, or None if it does."""
    inspects_simulator: bool = False
    """Whether only the factory can tell if it fits. It then raises `VisitorError` with the reason."""


def _check_numeric_observations(spec: AgentSpec) -> str | None:
    is_discrete = all(part.kind == "discrete" for part in spec.observation)
    return "the observations are discrete" if is_discrete else None


def _check_image_observations(spec: AgentSpec) -> str | None:
    return None if spec.has_image_observations else "the observations contain no image"


def _check_unmasked_actions(spec: AgentSpec) -> str | None:
    return "it could execute an action that the action mask forbids" if spec.uses_action_masks else None


PERTURBATIONS = {
    "observation-noise": PerturbationKind(
        "observations:ObservationNoise",
        "standard deviation, in the observation's units",
        (0, 0.01, 0.03, 0.1, 0.3),
        NOISE_RANGE,
        get_fit_error=_check_numeric_observations,
    ),
    "observation-dropout": PerturbationKind(
        "observations:ObservationDropout",
        "probability that a feature or frame is zero",
        (0, 0.05, 0.2, 0.5),
        FRACTION_RANGE,
        get_fit_error=_check_numeric_observations,
    ),
    "observation-delay": PerturbationKind(
        "observations:ObservationDelay", "steps", (0, 1, 2, 5, 10), STEP_RANGE, is_integer=True
    ),
    "action-noise": PerturbationKind(
        "actions:ActionNoise",
        "probability of a random action",
        (0, 0.1, 0.25, 0.5),
        FRACTION_RANGE,
        get_fit_error=_check_unmasked_actions,
    ),
    "action-delay": PerturbationKind(
        "actions:ActionDelay",
        "steps",
        (0, 1, 2, 5, 10),
        STEP_RANGE,
        is_integer=True,
        get_fit_error=_check_unmasked_actions,
    ),
    "action-repeat": PerturbationKind(
        "actions:ActionRepeat",
        "additional steps for which an action is held",
        (0, 1, 3, 7),
        STEP_RANGE,
        is_integer=True,
        get_fit_error=_check_unmasked_actions,
    ),
    "mass-scale": PerturbationKind(
        "physics:scale_mass",
        "factor on every mass",
        (0.5, 0.8, 1, 1.2, 1.5, 2),
        SCALE_RANGE,
        neutral_strength=1,
        inspects_simulator=True,
    ),
    "friction-scale": PerturbationKind(
        "physics:scale_friction",
        "factor on contact friction",
        (0.25, 0.5, 1, 1.5, 2),
        SCALE_RANGE,
        neutral_strength=1,
        inspects_simulator=True,
    ),
    "image-occlusion": PerturbationKind(
        "observations:ImageOcclusion",
        "fraction of the image that is covered",
        (0, 0.02, 0.1, 0.25),
        FRACTION_RANGE,
        get_fit_error=_check_image_observations,
    ),
    "image-brightness": PerturbationKind(
        "observations:ImageBrightness",
        "offset, as a fraction of the pixel range",
        (-0.2, -0.05, 0, 0.05, 0.2),
        (-1, 1),
        get_fit_error=_check_image_observations,
    ),
}


def get_unit(name: str, spec: AgentSpec) -> str:
    """Return what the strength of the built-in perturbation `name` measures for the agent `spec`."""
    if name == "action-noise" and spec.action.kind == "continuous":
        return "standard deviation, as a fraction of half the action range"
    if name == "observation-noise" and all(part.kind == "image" for part in spec.observation):
        return "standard deviation, as a fraction of the pixel range"
    return PERTURBATIONS[name].unit


def validate_strength(name: str, strength: float) -> None:
    """Raise `VisitorError` unless `name` is a built-in perturbation that accepts `strength`."""
    validate_name(name, PERTURBATIONS, "perturbation")
    kind = PERTURBATIONS[name]
    low, high = kind.strength_range
    if not low <= strength <= high or (kind.is_integer and strength != int(strength)):
        noun = "an integer" if kind.is_integer else "a number"
        raise VisitorError(f"A strength of {name} must be {noun} from {low:g} to {high:g}, got {strength:g}.")


def apply_perturbation(env: Env, perturbation: Perturbation, trust: bool) -> Env:
    """Return `env` under `perturbation`. A custom wrapper requires `trust`.

    Raises:
        VisitorError: If `perturbation` does not fit `env`.
    """
    if perturbation.name == RANDOM_POLICY:
        return cast("Env", resolve_name(f"{__package__}.actions:RandomPolicy")(env, 1))
    if (feature_index := perturbation.feature_index) is not None:
        wrapper_class = resolve_name(f"{__package__}.features:FeatureReplacement")
        return cast("Env", wrapper_class(env, perturbation.strength, feature_index))
    if not perturbation.is_custom:
        validate_strength(perturbation.name, perturbation.strength)
        path = f"{__package__}.{PERTURBATIONS[perturbation.name].factory_path}"
        return cast("Env", resolve_name(path)(env, perturbation.value))
    if not trust:
        raise create_trust_error(f"the wrapper {perturbation.name}")
    try:
        perturbed_env = resolve_name(perturbation.name)(env, perturbation.value)
    except Exception as error:
        raise VisitorError(
            f"{perturbation.name}(env, {perturbation.value}) raised {format_error(error)}"
        ) from error
    if getattr(perturbed_env, "observation_space", None) is None:
        raise VisitorError(
            f"{perturbation.name} must return an environment, got {type(perturbed_env).__name__}"
        )
    return cast("Env", perturbed_env)
