"""The registry of attribution methods. Menus and commands read it, so it must not import torch."""

from dataclasses import dataclass, field

from rlvisitor.analysis.core.arrays import Observation


@dataclass(frozen=True)
class AttributionMethod:
    label: str
    function: str
    """The "module:name" of a function from an `AttributionInput` to an array per observation part."""
    summary: str
    needs_image: bool = False


_PACKAGE = "rlvisitor.analysis.explanations"
METHODS = {
    "grad-cam": AttributionMethod(
        "Grad-CAM",
        f"{_PACKAGE}.gradients:compute_grad_cam",
        "Regions whose features raise the target.",
        needs_image=True,
    ),
    "grad-cam-advantage": AttributionMethod(
        "Grad-CAM, advantage",
        f"{_PACKAGE}.gradients:compute_advantage_grad_cam",
        "Regions that favour this action over the others.",
        needs_image=True,
    ),
    "grad-cam-signed": AttributionMethod(
        "Grad-CAM, signed",
        f"{_PACKAGE}.gradients:compute_signed_grad_cam",
        "Red raises the target; blue lowers it.",
        needs_image=True,
    ),
    "integrated-gradients": AttributionMethod(
        "Integrated gradients",
        f"{_PACKAGE}.gradients:compute_integrated_gradients",
        "Red raises the target relative to a zero baseline; blue lowers it.",
    ),
    "perturbation": AttributionMethod(
        "Perturbation",
        f"{_PACKAGE}.perturbation:compute_perturbation_saliency",
        "Features that change the outputs most when blurred or zeroed.",
    ),
    "sarfa": AttributionMethod(
        "SARFA",
        f"{_PACKAGE}.perturbation:compute_sarfa_saliency",
        "Features that affect this action, and not the others.",
    ),
}
VALUE_TARGET = "value"


@dataclass(frozen=True)
class Attribution:
    """The result of an attribution method for one step."""

    method: str
    target: str
    """An action's name, or "value"."""
    parts: Observation = field(repr=False)
    """An array per observation part: (height, width) for an image, and the part's shape for a vector.

    Discrete parts are omitted.
    """

    @property
    def caption(self) -> str:
        """A description of the method and the target, which also reports an all-zero result."""
        method = METHODS[self.method]
        covers_all_actions = self.method == "perturbation" and self.target != VALUE_TARGET
        target = "all actions" if covers_all_actions else self.target
        if any(part.any() for part in self.parts.values()):
            return f"{method.label} for {target}. {method.summary}"
        advice = " Try the signed or the advantage map." if self.method == "grad-cam" else ""
        return f"{method.label} for {target} is zero everywhere at this step.{advice}"
