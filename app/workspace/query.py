"""Selection of steps by a query."""

from rlvisitor.analysis.annotation.label_masks import parse_saved_query
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.query.parser import parse_query
from rlvisitor.app.workflows.common.corruption_retry import retry_without_corrupt_files
from rlvisitor.app.workflows.explore.step_query import QueryResult, run_query
from rlvisitor.app.workspace.base import WorkspaceBase


class QueryMethods(WorkspaceBase):
    """The methods of `Workspace` that evaluate queries."""

    @retry_without_corrupt_files
    def query(
        self,
        expression: str,
        env: str | None = None,
        save: str | None = None,
        *,
        condition: str | None = None,
        replace: bool = False,
    ) -> QueryResult:
        """Select the steps of one environment at which an expression is true.

        Args:
            expression: Python syntax over the columns of `steps`, such as "reward < 0 and action == 'FIRE'".
                It is parsed, never executed. docs/queries.md describes the language.
            env: The environment. Defaults to the one added last.
            save: The name of a label to store the query in. It also covers episodes that are recorded later.
            condition: The name of a condition to which the selection is limited. Defaults to all of them.
            replace: If True, the query may replace a different one of the label `save`.

        Returns:
            The `step_count` and `episode_count`, the counts of each of the `agents`, and the selected `steps`
            as a DataFrame.

        Raises:
            VisitorError: If `expression` is invalid, `env` or `condition` is unknown, or the query cannot be
                saved.
        """
        if replace and save is None:
            raise VisitorError("--replace requires --save NAME (in Python, replace=True requires save).")
        query = parse_query(expression) if save is None else parse_saved_query(expression)
        environment = self._cache.get_environment(env)
        result = run_query(self.store, environment, query, condition, self.progress, self._trust)
        if save is not None:
            self.labels.add_query(save, result.expression, environment.key, replace=replace)
        return result
