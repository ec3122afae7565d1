"""Ids of agents, episodes and embeddings. They are used as file names, so their alphabet is restricted."""

import hashlib
import re

from pydantic import BaseModel

_ID_PATTERN = re.compile(r"[a-z0-9][a-z0-9-]{0,119}")


def is_valid_id(text: str) -> bool:
    return _ID_PATTERN.fullmatch(text) is not None


def make_id(prefix: str, *content: bytes) -> str:
    """Return a deterministic id: a slug of `prefix`, followed by 8 hex digits of the hash of `content`."""
    digest = hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in content)).hexdigest()
    return "-".join([*re.findall(r"[a-z0-9]+", prefix.lower()[:60]), digest[:8]])


def get_hashed_name(model: BaseModel) -> str:
    """Return the name that ids use for the class of `model`.

    A class declares it in the class variable `hashed_name`, so that renaming the class changes no id.
    """
    return getattr(model, "hashed_name", type(model).__name__)


def format_hashed_text(*values: object) -> str:
    """Return the text to hash for `values`: their `repr`, with each model under its `get_hashed_name`.

    As in `repr`, a field with `repr=False` is omitted.
    """

    def format_value(value: object) -> str:
        if not isinstance(value, BaseModel):
            return repr(value)
        fields = ", ".join(
            f"{name}={field_value!r}" for name, field_value in value if type(value).model_fields[name].repr
        )
        return f"{get_hashed_name(value)}({fields})"

    return f"({', '.join(map(format_value, values))})"


def make_episode_id(agent_id: str, label: str) -> str:
    return f"{agent_id}_{label}"


def get_seed_pattern(seed: int) -> str:
    """Return the glob of an agent's episode files that were recorded on `seed`."""
    return f"s{seed}[-.]*"


def split_episode_id(episode_id: str) -> tuple[str, str]:
    """Return the agent id and the label that `make_episode_id` joined."""
    agent_id, _, label = episode_id.partition("_")
    return agent_id, label


def make_run_id(env_id: str, stored_run_name: str) -> str:
    """Return the id of a run, from the `env.id` and the `run` of its agents' stored specs."""
    return make_id(stored_run_name, env_id.encode(), stored_run_name.encode())
