"""Behaviour tests."""

# `inspect.signature` must not evaluate the annotations that are imported only for type checking.
from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlvisitor.analysis.checks.spec import CheckSpec
from rlvisitor.analysis.checks.verdict import CheckReport
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.app.workflows.checks import stored_checks
from rlvisitor.app.workflows.checks.execution import load_check_file, run_checks
from rlvisitor.app.workflows.checks.junit_file import DEFAULT_DASHBOARD_URL, write_junit_file
from rlvisitor.app.workflows.checks.options import CheckOptions
from rlvisitor.app.workflows.common.validation import IdLike, get_id, reject_unknown_options, validate_options
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions
from rlvisitor.app.workflows.recording.env_references import create_env_reference
from rlvisitor.app.workflows.stress.options import DEFAULT_TIMEOUT_SECONDS
from rlvisitor.app.workspace.base import WorkspaceBase

if TYPE_CHECKING:
    from rlvisitor.app.workflows.recording.in_process import EnvSource


class CheckMethods(WorkspaceBase):
    """The methods of `Workspace` that run, add and delete checks."""

    @reject_unknown_options
    def check(
        self,
        file: str | Path | None = None,
        paths: str | Path | Sequence[str | Path] = (),
        *,
        names: str | Sequence[str] = (),
        env: EnvSource | None = None,
        episodes: int | None = None,
        junit: str | Path | None = None,
        url: str = DEFAULT_DASHBOARD_URL,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        workers: int | None = None,
        scheduler: str | None = None,
        frame_stack: int | None = None,
        statistics: str | Path | None = None,
        env_args: Mapping[str, Any] | str | None = None,
        wrappers: Sequence[Any] | None = (),
        custom_objects: Mapping[str, Any] | str | None = None,
        activation: str | None = None,
        action_scaling: str | None = None,
        pixel_max: int | None = None,
        module: str | None = None,
        outputs: str | Sequence[str] = (),
        discount: float | None = None,
    ) -> CheckReport:
        """Evaluate a TOML file of checks, after recording the episodes that it needs. See docs/checks.md.

        Args:
            file: The check file. Defaults to the workspace's own, to which `add_check` writes.
            paths: Runs to add to the workspace, and to check instead of its other runs. They replace the
                file's `paths`.
            names: The names of the checks to run. Defaults to all of them.
            env: The environment of `paths`, as for `record`. Without any, that of the checks which name none.
            episodes: The number of seeds of the checks for which the file sets none.
            junit: A file to write the results to, as JUnit XML. An error that is raised is written too.
            url: The dashboard's address, for the links in `junit`.
            timeout: The seconds without a step after which a simulator counts as hung.
            workers: The number of processes. Defaults to the CPU count, up to 8.
            scheduler: The address of a Dask scheduler, whose workers then play the episodes.
            frame_stack: For `paths`, as for `record`.
            statistics: For `paths`, as for `record`.
            env_args: For `paths`, as for `record`.
            wrappers: For `paths`, as for `record`.
            custom_objects: For `paths`, as for `record`.
            activation: For `paths`, as for `record`.
            action_scaling: For `paths`, as for `record`.
            pixel_max: For `paths`, as for `record`.
            module: For `paths`, as for `record`.
            outputs: For `paths`, as for `record`.
            discount: For `paths`, as for `record`.

        Returns:
            The `checks`, one for each check and agent, with its `value`, `passed` and `violations`. The
            report is true only if all of them passed.

        Raises:
            VisitorError: Before anything is recorded, for a mistake in the file, whose line it names. Also
                if there is no check or no agent, or if a path does not load.
        """
        with write_junit_file(junit, Path(file or "checks").stem, url) as verdicts:
            options = validate_options(
                CheckOptions,
                names=names,
                env=create_env_reference(env, env_args) if env is not None else None,
                episodes=episodes,
                timeout=timeout,
                workers=workers,
                scheduler=scheduler,
            )
            load_options = validate_options(
                LoadOptions,
                frame_stack=frame_stack,
                statistics=statistics,
                env_args=env_args,
                wrappers=wrappers,
                custom_objects=custom_objects,
                activation=activation,
                action_scaling=action_scaling,
                pixel_max=pixel_max,
                module=module,
                outputs=outputs,
                discount=discount,
            )
            check_file, file_paths = load_check_file(self.store, None if file is None else Path(file))
            run_paths = [paths] if isinstance(paths, str | Path) else [*(paths or file_paths)]
            if not run_paths and (unused_names := load_options.model_dump(exclude_defaults=True)):
                raise VisitorError(f"`{min(unused_names)}` says how to load a path, but there is none.")
            load_options = load_options.model_copy(update={"env": env or check_file.settings.env})
            report = run_checks(
                self.store, check_file, options, run_paths, load_options, self.progress, self._trust
            )
            verdicts += report.checks
        return report

    @reject_unknown_options
    def add_check(
        self,
        finding: Finding | str | None = None,
        *,
        query: str | None = None,
        agent: IdLike | None = None,
        env: str | None = None,
        condition: str | None = None,
        name: str | None = None,
    ) -> CheckSpec:
        """Turn a finding or a query into a check that the present fault fails, in the workspace's file.

        Args:
            finding: An item of `findings`, or a kind such as "regression" for its most severe finding.
            query: Instead of `finding`, the name of a saved query, or an expression.
            agent: The agent whose finding of that kind is meant.
            env: The environment. Defaults to that of `agent`, or else to the one added last.
            condition: The condition whose finding of that kind is meant.
            name: The check's name. Defaults to one that describes it.

        Returns:
            The check. If an equal one is stored, that one is returned and nothing is added.

        Raises:
            VisitorError: If the finding does not exist, the query is invalid, `name` is in use, or the
                workspace's file has a mistake.
        """
        if (finding is None) == (query is None):
            raise VisitorError("Pass exactly one of `finding` (--finding) and `query` (--query).")
        catalog, agent_id = self.store.load_catalog(), None if agent is None else get_id(agent)
        environment = catalog.get_agent_environment(agent_id) if agent_id else catalog.get_environment(env)
        if finding is None:
            if agent_id or condition:
                raise VisitorError("`agent` and `condition` select a finding, and do not apply to `query`.")
            return stored_checks.add_query_check(self.store, catalog, environment, query or "", name)
        if isinstance(finding, str):
            finding = stored_checks.find_finding(self.store, environment, finding, agent_id, condition)
        return stored_checks.add_finding_check(self.store, catalog, finding, name)

    def delete_check(self, name: str) -> CheckSpec:
        """Delete a check from the workspace's file.

        Args:
            name: The check's name.

        Returns:
            The deleted check.

        Raises:
            VisitorError: If no check has that name, or the file has a mistake.
        """
        return stored_checks.delete_check(self.store, name)
