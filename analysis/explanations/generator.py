"""The networks of counterfactual state explanations (Olson et al., 2021), sized for a CPU.

The content encoder (the paper's E) keeps the part of an image that is independent of the action, because the
discriminator (D) must fail to predict the action from it. The policy encoder (Q) maps the agent's last hidden
layer to the unit sphere, from which the policy head (P) predicts the action log-probabilities. The decoder
(G) generates an image from the content latent and the policy latent.
"""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.frozen_model import FrozenModel

MAX_PATCHES_PER_SIDE = 12
MIN_PATCH_SIZE = 3
PATCH_LATENT_DIM = 20
# The names that attributes have in a stored generator, where the two differ.
STORED_NAMES = {
    "content_encoder": "E",
    "discriminator": "D",
    "policy_encoder": "Q",
    "policy_head": "P",
    "content_decoder": "from_scenery",
    "policy_decoder": "from_code",
    "patch_projection": "to_patches",
    "position_embedding": "place",
    "background_logits": "backdrop",
    "training_latents": "codes",
    "training_actions": "choices",
}

PolicyFunction = Callable[[Tensor], tuple[Tensor, Tensor]]
"""The frozen agent. It maps images in [0, 255] to its last hidden layer and its action scores.

The outputs are on the device of the images.
"""


class GeneratorConfig(FrozenModel):
    """The dimensions of a `CounterfactualGenerator`."""

    image_shape: Annotated[tuple[int, int, int], Field(alias="picture")]
    """Channels, height and width."""
    feature_dim: Annotated[int, Field(alias="features")]
    """The size of the agent's last hidden layer."""
    action_count: Annotated[int, Field(alias="actions")]
    state_count: Annotated[int, Field(alias="states")]
    """The number of training states."""
    component_count: Annotated[int, Field(alias="components")]
    """The number of principal components that the content encoder receives."""
    content_dim: Annotated[int, Field(alias="scenery")] = 16
    policy_dim: Annotated[int, Field(alias="code")] = 48
    hidden_dim: Annotated[int, Field(alias="width")] = 128


class CounterfactualGenerator(nn.Module):
    """The encoders, discriminator and decoder, with the statistics of their training set."""

    pixel_mean: Tensor
    pixel_axes: Tensor
    """The scaled principal axes of the training images."""
    feature_mean: Tensor
    feature_scale: Tensor
    training_latents: Tensor
    """The policy latent of each training state."""
    training_actions: Tensor
    """The agent's greedy action in each training state."""

    def __init__(self, config: GeneratorConfig) -> None:
        super().__init__()
        self.config = config
        channels, height, width = config.image_shape
        self.patch_size = max(MIN_PATCH_SIZE, -(-max(height, width) // MAX_PATCHES_PER_SIDE))
        self.grid_shape = (-(-height // self.patch_size), -(-width // self.patch_size))
        patch_count, patch_dim = self.grid_shape[0] * self.grid_shape[1], channels * self.patch_size**2
        hidden_dim = config.hidden_dim
        self.content_encoder = _build_mlp(config.component_count, 2 * hidden_dim, config.content_dim)
        self.discriminator = _build_mlp(config.content_dim, hidden_dim, hidden_dim, config.action_count)
        self.policy_encoder = _build_mlp(
            config.feature_dim, 4 * hidden_dim, 2 * hidden_dim, config.policy_dim
        )
        self.policy_head = _build_mlp(config.policy_dim, 2 * hidden_dim, 2 * hidden_dim, config.action_count)
        # The decoder's two branches are combined only by the linear `patch_projection`. If they interact
        # earlier, they memorise the recorded pairs of latents and blur new pairs.
        self.content_decoder = _build_mlp(config.content_dim, hidden_dim, hidden_dim)
        self.policy_decoder = _build_mlp(config.policy_dim, 4 * hidden_dim, 5 * hidden_dim)
        self.patch_projection = nn.Linear(6 * hidden_dim, patch_count * PATCH_LATENT_DIM)
        self.patch_in = nn.Linear(PATCH_LATENT_DIM, hidden_dim)
        self.patch_out = nn.Linear(hidden_dim, patch_dim)
        self.position_embedding = nn.Parameter(torch.zeros(patch_count, hidden_dim))
        self.background_logits = nn.Parameter(torch.zeros(patch_count, patch_dim))
        for name, shape in (
            ("pixel_mean", (height * width,)),
            ("pixel_axes", (height * width, config.component_count)),
            ("feature_mean", (config.feature_dim,)),
            ("feature_scale", (config.feature_dim,)),
            ("training_latents", (config.state_count, config.policy_dim)),
            ("training_actions", (config.state_count,)),
        ):
            self.register_buffer(name, torch.zeros(shape))

    def export_weights(self) -> dict[str, Array]:
        """Return the `state_dict` as NumPy arrays under their stored keys."""
        return {_rename_key(key, STORED_NAMES): tensor.numpy() for key, tensor in self.state_dict().items()}

    def load_weights(self, weights: Mapping[str, Array]) -> None:
        """Load the arrays that `export_weights` returned."""
        attribute_names = {stored_name: name for name, stored_name in STORED_NAMES.items()}
        self.load_state_dict(
            {_rename_key(key, attribute_names): torch.from_numpy(array) for key, array in weights.items()}
        )

    def compute_principal_components(self, images: Tensor) -> Tensor:
        """Project the last channel, the newest frame of a stack, to the input of `content_encoder`."""
        return (images[:, -1].flatten(1) - self.pixel_mean) @ self.pixel_axes

    def encode_policy(self, features: Tensor) -> Tensor:
        """Map the agent's last hidden layer to a policy latent of unit length."""
        standardised_features = (features - self.feature_mean) * self.feature_scale
        return functional.normalize(self.policy_encoder(standardised_features), dim=1)

    def decode_patch_logits(
        self, content_latents: Tensor, policy_latents: Tensor, patch_indices: Tensor | None = None
    ) -> Tensor:
        """Return pixel logits of shape (batch, patches, pixels), for all patches or for `patch_indices`."""
        branches = [
            self.content_decoder(content_latents),
            self.policy_decoder(policy_latents * self.config.policy_dim**0.5),
        ]
        hidden = functional.leaky_relu(torch.cat(branches, 1), 0.1)
        patch_latents = self.patch_projection(hidden).unflatten(1, (-1, PATCH_LATENT_DIM))
        positions: Tensor = self.position_embedding
        background: Tensor = self.background_logits
        if patch_indices is not None:
            patch_latents = patch_latents.gather(1, patch_indices[..., None].expand(-1, -1, PATCH_LATENT_DIM))
            positions = functional.embedding(patch_indices, positions)
            background = functional.embedding(patch_indices, background)
        logits: Tensor = self.patch_out(functional.relu(self.patch_in(patch_latents) + positions))
        return logits + background

    def decode_images(self, content_latents: Tensor, policy_latents: Tensor) -> Tensor:
        """Generate images in [0, 255], of shape (batch, channels, height, width)."""
        channels, height, width = self.config.image_shape
        patches = self.decode_patch_logits(content_latents, policy_latents).sigmoid() * 255
        patch_grid = patches.reshape(-1, *self.grid_shape, channels, self.patch_size, self.patch_size)
        return patch_grid.permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)[..., :height, :width]

    def unfold_patch_grid(self, images: Tensor) -> Tensor:
        """Reshape to (batch, rows, columns, channels, size, size). It is a view unless padding is needed."""
        _, height, width = self.config.image_shape
        size = self.patch_size
        if height % size or width % size:
            images = functional.pad(images, (0, -width % size, 0, -height % size))
        return images.unfold(2, size, size).unfold(3, size, size).movedim(1, 3)

    def extract_patches(self, images: Tensor) -> Tensor:
        """Reshape `images` to the layout of `decode_patch_logits`."""
        return self.unfold_patch_grid(images).flatten(3).flatten(1, 2)


def _build_mlp(*layer_sizes: int) -> nn.Sequential:
    layers = [layer for sizes in pairwise(layer_sizes) for layer in (nn.Linear(*sizes), nn.LeakyReLU(0.1))]
    return nn.Sequential(*layers[:-1])


def _rename_key(key: str, names: Mapping[str, str]) -> str:
    """Replace the first component of a dotted `state_dict` key."""
    name, separator, suffix = key.partition(".")
    return f"{names.get(name, name)}{separator}{suffix}"
