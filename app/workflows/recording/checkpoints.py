"""Loading checkpoints and adding them to a workspace as agents."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from rlvisitor.analysis.agents.checkpoint import SB3_FORMAT, Checkpoint
from rlvisitor.analysis.agents.policy_files.discovery import find_checkpoints
from rlvisitor.analysis.agents.sb3 import hub
from rlvisitor.analysis.core.arguments import Arguments
from rlvisitor.analysis.core.conditions import normalise_env_args
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.network_options import NetworkOptions
from rlvisitor.analysis.core.progress import Progress
from rlvisitor.analysis.core.specs import AgentSpec, EnvConfig, WrapperConfig
from rlvisitor.analysis.envs.argument_parsing import parse_arguments, parse_wrappers
from rlvisitor.app.workflows.recording.log_import import import_agent_logs, remember_named_logs
from rlvisitor.app.workflows.recording.log_search import attach_log_files
from rlvisitor.app.workflows.recording.naming import assign_unique_names
from rlvisitor.app.workflows.recording.network_choices import attach_choices
from rlvisitor.app.workflows.recording.run_settings import save_checkpoint_runs
from rlvisitor.app.workflows.recording.stored_episodes import RecordingNotice
from rlvisitor.cache.store import Store


def _parse_arguments_option(value: object) -> object:
    return parse_arguments(value) if isinstance(value, str) else value or {}


def _parse_import_paths(value: object) -> object:
    """Accept "key=module:name, ..." or a dict whose values are import paths, classes or functions."""
    objects = _parse_arguments_option(value)
    if not isinstance(objects, dict):
        return objects
    import_paths = {
        key: f"{item.__module__}:{item.__qualname__}" if hasattr(item, "__qualname__") else item
        for key, item in objects.items()
    }
    for key, path in import_paths.items():
        if str(path).startswith("__main__") or "<" in str(path):
            raise ValueError(f"{key} must be defined at the top level of an importable module, got {path}")
    return import_paths


def _parse_paths_option(value: object) -> object:
    return [value] if isinstance(value, str | Path) else value or ()


def _parse_wrappers_option(value: Any) -> object:
    entries = [value] if isinstance(value, str) else value or ()
    return [
        wrapper
        for entry in entries
        for wrapper in (parse_wrappers(entry) if isinstance(entry, str) else [entry])
    ]


class LoadOptions(NetworkOptions):
    """The user's settings for a run, which override those in its files."""

    env: str | None = None
    name: str | None = Field(None, max_length=200)
    frame_stack: int | None = Field(None, ge=1, le=64)
    statistics: str | Path | None = None
    """A saved VecNormalize, or "none" for an agent whose observations were not normalised."""
    env_args: Annotated[Arguments, BeforeValidator(_parse_arguments_option)] = Field(default_factory=dict)
    """Environment arguments, merged into those of the run's config."""
    wrappers: Annotated[tuple[WrapperConfig, ...], BeforeValidator(_parse_wrappers_option)] = ()
    """Wrappers that replace those of the run's config."""
    custom_objects: Annotated[dict[str, str], BeforeValidator(_parse_import_paths)] = Field(
        default_factory=dict
    )
    """Importable replacements for pickled objects, by "policy_class" or a key of `policy_kwargs`."""
    logs: Annotated[tuple[Path, ...], BeforeValidator(_parse_paths_option)] = ()
    """Directories with logs of the runs, in addition to those beside their checkpoints."""

    @property
    def network_options(self) -> NetworkOptions:
        return NetworkOptions(**self.model_dump(include={*NetworkOptions.model_fields}))

    def apply_to(self, env_config: EnvConfig) -> EnvConfig:
        """Return `env_config` with the options that are set."""
        overrides = {
            "id": self.env,
            "frame_stack": self.frame_stack,
            "wrappers": self.wrappers,
            "arguments": env_config.arguments | self.env_args,
        }
        return env_config.model_copy(update={name: value for name, value in overrides.items() if value})


def collect_checkpoints(paths: Sequence[str | Path], options: LoadOptions) -> list[Checkpoint]:
    """Return the checkpoints under `paths`, which may be `hf:` models, with `options` applied."""
    checkpoints = (checkpoint for path in paths for checkpoint in _find_source_checkpoints(str(path)))
    return attach_log_files(
        [apply_load_options(checkpoint, options) for checkpoint in checkpoints], options.logs
    )


def _find_source_checkpoints(source: str) -> list[Checkpoint]:
    if not source.startswith(hub.HUB_PREFIX):
        return find_checkpoints(Path(source).expanduser())
    directory, repository = hub.download_model(source)
    # The directory is named after a commit hash, so name the run after the repository.
    run_path = Path(hub.HUB_PREFIX + repository)
    return [replace(checkpoint, run=run_path) for checkpoint in find_checkpoints(directory)]


def apply_load_options(checkpoint: Checkpoint, options: LoadOptions) -> Checkpoint:
    network_options = options.network_options
    if checkpoint.format == SB3_FORMAT and (names := network_options.model_dump(exclude_defaults=True)):
        raise VisitorError(
            f"`{min(names)}` applies to a module or a policy file. An SB3 checkpoint has its own."
        )
    if checkpoint.format != SB3_FORMAT and options.custom_objects:
        raise VisitorError("`custom_objects` applies only to a Stable-Baselines3 checkpoint.")
    config = checkpoint.config.model_copy(update={"env": options.apply_to(checkpoint.config.env)})
    checkpoint = replace(
        checkpoint, config=config, custom_objects=options.custom_objects, network_options=network_options
    )
    if options.statistics is None:
        return checkpoint
    checkpoint = replace(checkpoint, statistics_note=None, statistics_error=None)
    if options.statistics == "none":
        return replace(checkpoint, statistics=None, needs_statistics=False)
    return replace(checkpoint, statistics=Path(options.statistics).expanduser().absolute())


def add_checkpoints(
    store: Store,
    checkpoints: list[Checkpoint],
    run_name: str | None,
    pool: Executor,
    progress: Progress,
    trust: bool,
    on_converted: Callable[[], None] = lambda: None,
) -> list[tuple[str, dict[str, Any] | None]]:
    """Convert `checkpoints` in `pool`, and store them as agents.

    Nothing is stored unless every checkpoint converts.

    Args:
        run_name: Replaces the run names that the files give, unless it is None.
        on_converted: Called before anything is stored. It may raise to prevent that.

    Returns:
        For each checkpoint, its agent's id and the `EpisodeInfo.env_args` to record it with.
    """
    checkpoints = attach_choices(store, checkpoints, pool, progress, trust)
    notices = [note for checkpoint in checkpoints if checkpoint.choice for note in checkpoint.choice.notes]
    with TemporaryDirectory(prefix="rlvisitor-", ignore_cleanup_errors=True) as temp_directory:
        directories = [Path(temp_directory, str(index)) for index in range(len(checkpoints))]
        # Not `pool.map`, which cancels futures on an error and so breaks the pool's shutdown.
        futures = [
            pool.submit(_convert_in_worker, *task, trust)
            for task in zip(checkpoints, directories, strict=True)
        ]
        specs = []
        for future in futures:
            spec, spec_notices = future.result()
            notices += spec_notices
            specs.append(spec.model_copy(update={"run": run_name} if run_name else {}))
            progress("Loading checkpoints", len(specs) / len(checkpoints))
        on_converted()
        for notice in dict.fromkeys(notices):
            warnings.warn(f"{notice}.", RecordingNotice, stacklevel=2)
        agent_specs = assign_unique_names(specs, store.load_catalog(), run_name)
        added_agents = [
            (
                store.add_agent(agent_spec, {file.name: file.read_bytes() for file in directory.iterdir()}),
                normalise_env_args(agent_spec, spec.env.arguments),
            )
            for spec, agent_spec, directory in zip(specs, agent_specs, directories, strict=True)
        ]
    agent_ids = [agent_id for agent_id, _ in added_agents]
    progress("Reading logs", 1.0)
    save_checkpoint_runs(store, checkpoints, agent_ids, not run_name)
    import_agent_logs(store, dict(zip(agent_ids, (item.log_files for item in checkpoints), strict=True)))
    remember_named_logs(
        store, dict(zip(agent_ids, (item.named_log_files for item in checkpoints), strict=True))
    )
    return added_agents


def _convert_in_worker(
    checkpoint: Checkpoint, directory: Path, trust: bool
) -> tuple[AgentSpec, tuple[str, ...]]:
    """Convert `checkpoint`, write the agent's files to `directory`, and return its spec and notices."""
    notices: tuple[str, ...] = ()
    if checkpoint.format == SB3_FORMAT:
        from rlvisitor.analysis.agents.sb3.conversion import convert_checkpoint

        spec, files = convert_checkpoint(checkpoint, trust)
    else:
        from rlvisitor.analysis.agents.policy_files.conversion import convert_policy_file

        (spec, files), notices = convert_policy_file(checkpoint, trust)
    directory.mkdir()
    for name, data in files.items():
        (directory / name).write_bytes(data)
    return spec, notices
