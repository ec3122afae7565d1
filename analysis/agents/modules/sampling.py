"""A context manager that replaces the random samples that a torch module draws for its action."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution, Normal


@dataclass
class Draw:
    """One replaced sample and the distribution that it came from."""

    distribution: Distribution | None
    """None for a call of `torch.randn` or a similar function."""
    sample: Tensor


@dataclass
class SamplingLog:
    """The sampling calls made inside `control_sampling`."""

    distributions: list[Distribution] = field(default_factory=list)
    """The distributions that were constructed, in order."""
    draws: list[Draw] = field(default_factory=list)
    """The samples that were replaced, in order."""


@contextmanager
def control_sampling(noise: Tensor | None, category: int | None = None) -> Iterator[SamplingLog]:
    """Replace the random draws of an action inside the block.

    Args:
        noise: For continuous actions, the standard normal draw, of shape (batch, action size). Zeros give
            the mode. Draws of another size stay random. None for discrete actions.
        category: For discrete actions, the result of each categorical draw. None gives the mode.
    """
    log = SamplingLog()
    initialise, multinomial, normal, randn, randn_like = (
        Distribution.__init__, torch.multinomial, torch.normal, torch.randn, torch.randn_like,
    )  # fmt: skip
    rsample = Normal.rsample

    def log_draw(sample: Tensor, distribution: Distribution | None = None) -> Tensor:
        log.draws.append(Draw(distribution, sample))
        return sample

    def log_distribution(distribution: Distribution, *shapes: Any, **kwargs: Any) -> None:
        log.distributions.append(distribution)
        # Argument validation reads tensor values, which a trace cannot follow.
        initialise(distribution, *shapes[:2], **{**kwargs, "validate_args": False})

    def select_category(weights: Tensor) -> Tensor:
        mode = weights.argmax(dim=-1)
        return mode if category is None else torch.full_like(mode, category)

    def sample_categorical(distribution: Categorical, sample_shape: Any = ()) -> Tensor:
        sample = select_category(distribution.logits)
        return log_draw(sample.expand(*sample_shape, *sample.shape) if sample_shape else sample, distribution)

    def sample_multinomial(weights: Tensor, num_samples: int, *args: Any, **kwargs: Any) -> Tensor:
        if num_samples != 1:
            return multinomial(weights, num_samples, *args, **kwargs)
        return log_draw(select_category(weights).unsqueeze(-1))

    def sample_normal(distribution: Normal, sample_shape: Any = ()) -> Tensor:
        if noise is None or sample_shape or distribution.loc.numel() != noise.numel():
            return rsample(distribution, sample_shape)
        mean = distribution.loc
        return log_draw(mean + distribution.scale * noise.reshape(mean.shape).to(mean.dtype), distribution)

    def draw_standard_normal(random_sample: Tensor) -> Tensor:
        if noise is None or random_sample.shape != noise.shape:
            return random_sample
        return log_draw(noise.to(random_sample.dtype))

    def draw_normal(mean: Any, std: Any = 1.0, *args: Any, **kwargs: Any) -> Tensor:
        random_sample = normal(mean, std, *args, **kwargs)
        sample = draw_standard_normal(random_sample)
        return sample if sample is random_sample else mean + std * sample

    replacements: list[tuple[Any, str, Any]] = [(Distribution, "__init__", log_distribution)]
    if noise is None:
        replacements += [
            (Categorical, "sample", sample_categorical),
            (torch, "multinomial", sample_multinomial),
            (Tensor, "multinomial", sample_multinomial),
        ]
    else:
        replacements += [
            (Normal, "sample", sample_normal),
            (Normal, "rsample", sample_normal),
            (torch, "normal", draw_normal),
            (torch, "randn", lambda *args, **kwargs: draw_standard_normal(randn(*args, **kwargs))),
            (torch, "randn_like", lambda *args, **kwargs: draw_standard_normal(randn_like(*args, **kwargs))),
        ]
    with ExitStack() as patches:
        for owner, name, replacement in replacements:
            patches.enter_context(patch.object(owner, name, replacement))
        yield log
