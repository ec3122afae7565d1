"""Setting and clearing an environment's success definition."""

from rlvisitor.analysis.core.catalog import Environment
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.query.evaluation import evaluate_query
from rlvisitor.analysis.core.success_definition import parse_definition
from rlvisitor.cache.derived.step_table import read_step_table
from rlvisitor.cache.store import Store
from rlvisitor.cache.success_definitions import SuccessDefinition


def set_success_definition(store: Store, environment: Environment, expression: str | None) -> Environment:
    """Define success in `environment` by the query `expression`, or remove the definition if it is None.

    Returns:
        The environment, with its stored episodes judged again.

    Raises:
        QueryError: If `expression` does not parse, names an unknown or unsupported column, or is not boolean.
            The previous definition then stays.
        VisitorError: If `environment` has no episodes, or the workspace is read-only.
    """
    if expression is None:
        store.success_definitions.remove_definition(environment.key)
    else:
        query = parse_definition(expression)
        # Corrupt episodes are skipped. The catalog reports them.
        table = read_step_table(store, environment.agents, load_errors=[])
        if not table.episodes:
            raise VisitorError(f"{environment.title} has no episodes to check the definition on.")
        evaluate_query(table, query)
        store.success_definitions.save_definition(
            SuccessDefinition(environment=environment.key, expression=expression.strip())
        )
    return store.load_catalog().get_environment(environment.key)
