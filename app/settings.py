"""Settings. Arguments take precedence over RLVISITOR_* environment variables, and those over a TOML file."""

import json
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import platformdirs
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from rlvisitor.analysis.core.errors import VisitorError, wrap_load_errors
from rlvisitor.app.runtime.private_files import MIN_TOKEN_LENGTH, make_private_directory


def _prepare_default_workspace() -> Path:
    """Return the default workspace root, after making its parent directory private.

    A workspace that the user names follows the umask instead, so that a team can share it.
    """
    parent = platformdirs.user_data_path("rlvisitor")
    # A workspace on a read-only file system must still open.
    with suppress(VisitorError):
        make_private_directory(parent)
    return parent / "workspace"


def _normalise_prefix(prefix: str) -> str:
    """Return `prefix` with one leading and one trailing slash."""
    if not re.fullmatch(r"[\w/.~-]*", prefix) or {".", ".."} & {*prefix.split("/")}:
        raise VisitorError(f"prefix must be a plain path, such as /rl/, got {prefix!r}.")
    return re.sub("/+", "/", f"/{prefix}/")


def _validate_token_length(token: SecretStr) -> SecretStr:
    if len(token) < MIN_TOKEN_LENGTH:
        raise VisitorError(f"token must have at least {MIN_TOKEN_LENGTH} characters, got {len(token)}.")
    return token


def _validate_env_reference(reference: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)*:[\w./-]+", reference):
        raise VisitorError(f"environments (--environment) must each be module:name, got {reference!r}.")
    return reference


def _parse_list(value: object) -> object:
    """Parse a JSON list from an environment variable, or wrap a single string or path in a list."""
    if isinstance(value, str) and value.startswith("["):
        try:
            return json.loads(value)
        except ValueError as error:
            raise VisitorError(f'{value} is not a JSON list, such as ["a", "b"].') from error
    return [value] if isinstance(value, str | Path) else value


class Settings(BaseSettings):
    """The settings of a dashboard. `rlvisitor.create_app` documents each field."""

    # An error that quoted its input would log a token that was passed under a misspelt name.
    model_config = SettingsConfigDict(
        env_prefix="RLVISITOR_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    config: Path | None = None
    """A TOML file of the other settings."""
    workspace: Path = Field(default_factory=_prepare_default_workspace)
    cache: Path = Field(default_factory=lambda: platformdirs.user_cache_path("rlvisitor"))
    """The directory for generated tokens and the pickled job queue, which a workspace must not contain."""
    host: str = "127.0.0.1"
    port: int = Field(8050, ge=0, le=65535)
    prefix: Annotated[str, AfterValidator(_normalise_prefix)] = "/"
    token: Annotated[SecretStr, AfterValidator(_validate_token_length)] | None = None
    read_only: bool = False
    folders: Annotated[tuple[Path, ...], NoDecode, BeforeValidator(_parse_list)] = ()
    """The directories that a page may record and import from."""
    hub: bool = False
    """Whether a page may download hf: models."""
    max_jobs: int = Field(2, ge=1, le=16)
    max_job_minutes: float = Field(120, gt=0)
    max_episodes: int = Field(1000, ge=1)
    max_upload_mb: int = Field(1000, ge=1)
    domains: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_parse_list)] = ()
    """Custom domains for the Outcomes page, each as module:Class."""
    environments: Annotated[
        tuple[Annotated[str, AfterValidator(_validate_env_reference)], ...],
        NoDecode,
        BeforeValidator(_parse_list),
    ] = ()
    """Custom environments that pages and their jobs may run, each as module:name."""
    demo: bool = True
    """Whether the default demo is recorded into a new workspace."""

    @model_validator(mode="before")
    @classmethod
    def _merge_config_file(cls, values: dict[str, Any]) -> dict[str, Any]:
        if not values.get("config"):
            return values
        return _read_config_file(Path(values["config"]).expanduser()) | values


def _read_config_file(file: Path) -> dict[str, Any]:
    """Read settings from a TOML file. Relative paths are resolved against the file's directory."""

    def resolve_path(path: object) -> object:
        return file.parent / Path(path).expanduser() if isinstance(path, str) else path

    with wrap_load_errors(file):
        try:
            values = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise VisitorError(f"the file is not TOML: {error}") from error
    values = {name.replace("-", "_"): value for name, value in values.items()}
    if isinstance(directories := _parse_list(values.get("folders")), list):
        values["folders"] = [*map(resolve_path, directories)]
    if unknown_names := sorted(values.keys() - Settings.model_fields.keys()):
        raise VisitorError(
            f"Unknown setting {unknown_names[0]!r} in {file}. "
            f"Valid settings: {', '.join(Settings.model_fields)}."
        )
    return values | {name: resolve_path(values[name]) for name in ("workspace", "cache") if name in values}
