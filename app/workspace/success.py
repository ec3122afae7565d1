"""Success definitions."""

from rlvisitor.analysis.core.catalog import Environment
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.workflows.common.corruption_retry import retry_without_corrupt_files
from rlvisitor.app.workflows.diagnostics.success import set_success_definition
from rlvisitor.app.workspace.base import WorkspaceBase


class SuccessMethods(WorkspaceBase):
    """The method of `Workspace` that defines success."""

    @retry_without_corrupt_files
    def success(
        self, expression: str | None = None, env: str | None = None, *, clear: bool = False
    ) -> Environment:
        """Define success in an environment by a query, or return its current outcomes.

        An episode succeeds if the query selects any of its steps. Otherwise it is a failure if it terminated,
        and a timeout if it was truncated. The definition applies to stored episodes and to later ones.

        Args:
            expression: The query, such as "steps_to_end == 0 and reward > 0". None changes nothing.
            env: The environment's id. Defaults to the one that was added last.
            clear: Whether to remove the definition, so that the default sources of outcomes apply.

        Returns:
            The environment, with its `success_definition` and its `agents`. Each agent has a `success_rate`,
            and `conditions` whose `outcomes` hold the counts, the intervals and the sources.

        Raises:
            VisitorError: If the query does not parse, names an unknown column or is not boolean, which leaves
                the previous definition in place. Also if `expression` and `clear` are both given.
        """
        if clear and expression is not None:
            raise VisitorError("Pass either an expression or `clear` (--clear), not both.")
        environment = self.store.load_catalog().get_environment(env)
        if expression is None and not clear:
            return environment
        return set_success_definition(self.store, environment, expression)
