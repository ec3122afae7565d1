"""Inference of how a torch module maps its network outputs to an action."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.distributions import Categorical, Normal

from rlvisitor.analysis.agents.modules.sampling import SamplingLog, control_sampling
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.spaces import ActionSpec

MAX_PROBED_CATEGORIES = 32

ActionKind = Literal["sample", "transformed", "opaque"]
"""The action is a distribution's sample, a continuous function of the sample, or neither."""


@dataclass(frozen=True)
class ActionProbe:
    """The actions that a module returned for the example observations under controlled sampling."""

    kind: ActionKind
    mode: Tensor
    """The actions when every sample is replaced by its mode, of shape (batch, action size)."""
    sampled: Tensor
    """The actions under `make_probe_noise`. For discrete actions, the same as `mode`."""
    logits: Tensor | None = None


def make_probe_noise(batch_size: int, spec: ActionSpec) -> Tensor:
    """Return fixed noise with both signs, of shape (batch_size, action size)."""
    return torch.linspace(-2, 3, batch_size * len(spec.names)).reshape(batch_size, -1)


def get_distribution_parameters(log: SamplingLog) -> dict[str, Tensor]:
    """Return the named parameters of the distribution that the action comes from, or {} if there is none."""
    for distribution in [*(draw.distribution for draw in log.draws), *log.distributions]:
        if isinstance(distribution, Categorical):
            return {"logits": distribution.logits}
        if isinstance(distribution, Normal):
            return {"mean": distribution.loc, "std": distribution.scale}
    return {}


def probe_action(get_action: Callable[[], Any], batch_size: int, spec: ActionSpec) -> ActionProbe:
    """Classify a module's action by running it with several controlled samples.

    Args:
        get_action: Runs the module on a fixed batch and returns its actions.
        batch_size: The size of that batch.
        spec: The action space.

    Raises:
        VisitorError: If the actions still vary between calls while sampling is controlled.
    """

    def run_module(noise: Tensor | None, category: int | None = None) -> tuple[Tensor, SamplingLog]:
        with torch.inference_mode(False), torch.no_grad(), control_sampling(noise, category) as log:
            action = torch.as_tensor(get_action())
        return action.reshape(batch_size, 1 if spec.kind == "discrete" else len(spec.names)), log

    noise = make_probe_noise(batch_size, spec) if spec.kind == "continuous" else None
    (mode, log), (repeated_mode, _) = (run_module(None if noise is None else noise * 0) for _ in range(2))
    if not torch.allclose(mode, repeated_mode, equal_nan=True):
        raise VisitorError(
            "the module's action is random, but not sampled from one Categorical or Normal distribution, so "
            "its deterministic action is unknown. Wrap the module in a function that returns the action."
        )
    if noise is not None:
        sampled_action, log = run_module(noise)
        return ActionProbe(
            "sample" if _is_unchanged_sample(sampled_action, log) else "transformed", mode, sampled_action
        )
    logits = get_distribution_parameters(log).get("logits")
    if spec.kind != "discrete" or logits is None or len(log.draws) > 1:
        return ActionProbe("opaque", mode, mode)
    logits = logits.reshape(batch_size, -1)
    categories = range(min(logits.shape[1], MAX_PROBED_CATEGORIES) if log.draws else 0)
    actions = torch.cat([mode, *(run_module(None, category)[0] for category in categories)], dim=1)
    indices = torch.cat([logits.argmax(1, keepdim=True), torch.tensor(categories).expand(batch_size, -1)], 1)
    return ActionProbe("sample" if is_same_action(actions, indices, spec) else "opaque", mode, mode, logits)


def is_same_action(actions: Tensor, indices: Tensor, spec: ActionSpec) -> bool:
    """Return whether `actions` equal `indices`, either directly or with the offset `spec.start`."""
    return any(bool((actions == indices + offset).all()) for offset in (0, spec.start))


def _is_unchanged_sample(action: Tensor, log: SamplingLog) -> bool:
    """Return whether `action` is the only sample in `log`, unmodified.

    Storage is compared instead of values, because a clamp or a safety layer may act only in other states.
    """
    if len(log.draws) != 1 or log.draws[0].distribution is None:
        return False
    sample = log.draws[0].sample
    return action.data_ptr() == sample.data_ptr() and action.numel() == sample.numel() and not sample._version
