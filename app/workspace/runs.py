"""Training runs and their groups."""

from collections.abc import Sequence

from rlvisitor.analysis.core.catalog import Environment
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.runs import RunEntry, RunGroup
from rlvisitor.app.workflows.runs import editing
from rlvisitor.app.workflows.runs.groups import find_environment, list_run_groups
from rlvisitor.app.workspace.base import WorkspaceBase


class RunMethods(WorkspaceBase):
    """The methods of `Workspace` that list, rename and regroup runs."""

    def runs(self, env: str | None = None) -> list[RunGroup]:
        """Return the groups of runs that differ only in seed.

        Args:
            env: The environment. Defaults to all of them.

        Returns:
            The groups, each with its `name`, the `hyperparameters` that tell it apart, and its `runs`. A run
            has an `id`, a `name`, a `seed`, all of its `hyperparameters`, and its checkpoints as `agents`.

        Raises:
            VisitorError: If `env` is unknown.
        """
        return [
            group
            for environment in self._list_run_environments(env)
            for group in list_run_groups(self.store, environment)
        ]

    def rename_run(self, run: str | RunEntry, name: str | None, env: str | None = None) -> list[RunGroup]:
        """Show a run under another name, on every page and in exports. No id changes.

        Args:
            run: The run, or its name or id.
            name: Its new name, or None to restore its default name.
            env: The environment, which is needed only if several have such a run.

        Returns:
            The environment's groups, as from `runs`.

        Raises:
            VisitorError: If `run` is unknown or ambiguous, or `name` is empty, too long or in use.
        """
        run = run.id if isinstance(run, RunEntry) else run
        environment = find_environment(self.store, self._list_run_environments(env), "run", run)
        editing.rename_run(self.store, environment, run, name)
        return self.runs(environment.key)

    def rename_group(self, group: str | RunGroup, name: str, env: str | None = None) -> list[RunGroup]:
        """Rename a group. Seeds that are recorded later join it.

        Args:
            group: The group, or its name.
            name: Its new name.
            env: The environment, which is needed only if several have such a group.

        Returns:
            The environment's groups, as from `runs`.

        Raises:
            VisitorError: If `group` is unknown or ambiguous, or `name` is empty, too long or in use.
        """
        environments = self._list_run_environments(env)
        if isinstance(group, RunGroup):
            environment, group = (
                find_environment(self.store, environments, "run", group.runs[0].id),
                group.name,
            )
        else:
            environment = find_environment(self.store, environments, "group", group)
        editing.rename_group(self.store, environment, group, name)
        return self.runs(environment.key)

    def move_runs(
        self, runs: str | RunEntry | Sequence[str | RunEntry], group: str | None, env: str | None = None
    ) -> list[RunGroup]:
        """Move runs of one environment to a group, which is created if it does not exist.

        Args:
            runs: One or more runs, or their names or ids.
            group: The group's name, or None to return each run to its automatic group.
            env: The environment, which is needed only if several have such runs.

        Returns:
            The environment's groups, as from `runs`.

        Raises:
            VisitorError: If `runs` is empty, a run is unknown or ambiguous, or `group` is empty or too long.
        """
        items = [runs] if isinstance(runs, str | RunEntry) else runs
        if not (names := [run.id if isinstance(run, RunEntry) else run for run in items]):
            raise VisitorError("`runs` must name at least one run to move.")
        environment = find_environment(self.store, self._list_run_environments(env), "run", names[0])
        editing.move_runs(self.store, environment, names, group)
        return self.runs(environment.key)

    def reset_runs(
        self, env: str | None = None, *, groups: bool = True, names: bool = True
    ) -> list[RunGroup]:
        """Undo renaming and regrouping.

        Args:
            env: The environment. Defaults to all of them.
            groups: Whether to restore the automatic groups and their names.
            names: Whether to restore the runs' default names.

        Returns:
            The groups, as from `runs`.

        Raises:
            VisitorError: If `env` is unknown.
        """
        for environment in self._list_run_environments(env):
            if groups:
                editing.reset_groups(self.store, environment)
            if names:
                editing.reset_run_names(self.store, environment)
        return self.runs(env)

    def _list_run_environments(self, env: str | None) -> Sequence[Environment]:
        catalog = self.store.load_catalog()
        return [catalog.get_environment(env)] if env else catalog.environments
