"""The query of a check: a saved query's expression or its own, validated against the stored steps."""

from contextlib import suppress

from rlvisitor.analysis.checks.check_file import CheckFile
from rlvisitor.analysis.checks.spec import CheckSpec
from rlvisitor.analysis.core.episode import INFO_PREFIX
from rlvisitor.analysis.core.query.columns import validate_self_contained
from rlvisitor.analysis.core.query.evaluation import evaluate_query
from rlvisitor.analysis.core.query.parser import parse_query
from rlvisitor.analysis.core.query.syntax import ColumnName, Query, QueryError, String, iterate_nodes
from rlvisitor.app.workflows.checks.planning import Target
from rlvisitor.app.workflows.explore.saved_queries import prepare_saved_query
from rlvisitor.cache.derived.step_table import read_step_table
from rlvisitor.cache.repositories.labels import LabelRepository
from rlvisitor.cache.store import Store


def parse_check_query(expression: str) -> Query:
    """Parse `expression`. Raise `QueryError` if it is invalid, or depends on a map or on labels."""
    query = parse_query(expression)
    validate_self_contained(query, "A check")
    return query


class QueryResolver:
    """The resolver of the queries of `file`. Its methods raise `CheckFileError`."""

    def __init__(self, store: Store, file: CheckFile) -> None:
        self._store, self._file = store, file
        labels = LabelRepository(store).load_labels() if any(check.query for check in file.checks) else ()
        self._saved_queries = {label.name: label.query for label in labels if label.query}
        self._queries: dict[tuple[str, str], Query] = {}

    def validate_syntax(self, check: CheckSpec) -> None:
        if check.query and check.query not in self._saved_queries:
            try:
                parse_check_query(check.query)
            except QueryError as error:
                raise self._file.create_error(check, "query", self._describe_error(error)) from None

    def resolve_query(self, target: Target) -> Query | None:
        """Return the query of `target`, or None if it has none.

        While episodes are missing, an unknown key of `info` is no error, since they may have it.
        """
        check, environment = target.check, target.environment
        if not check.query:
            return None
        if query := self._queries.get(key := (check.query, environment.key)):
            return query
        expression = self._saved_queries.get(check.query, {environment.key: check.query}).get(environment.key)
        if expression is None:
            message = f"{environment.title} has no saved query {check.query!r}. Limit the check with `env`."
            raise self._file.create_error(check, "query", message)
        self.validate_syntax(check)
        query = parse_check_query(expression)
        try:
            self._queries[key] = self._validate_query(target, query)
        except QueryError as error:
            if target.unrecorded_samples and any(
                isinstance(node, ColumnName) and node.key.startswith(INFO_PREFIX)
                for node in iterate_nodes(query.root)
                if node.position == error.position
            ):
                return query
            message = f"{self._describe_error(error)} (The environment is {environment.title}.)"
            raise self._file.create_error(check, "query", message) from None
        return self._queries[key]

    def _validate_query(self, target: Target, query: Query) -> Query:
        # One agent's steps are much faster to read, and suffice unless a string may be a display name.
        if target.sample.agent.episodes and not any(
            isinstance(node, String) for node in iterate_nodes(query.root)
        ):
            with suppress(QueryError):
                evaluate_query(read_step_table(self._store, [target.sample.agent]), query)
                return query
        return parse_query(prepare_saved_query(self._store, target.environment, query.text))

    def _describe_error(self, error: QueryError) -> str:
        names = ", ".join(map(repr, [*self._saved_queries][:10]))
        return f"{error} The name of a saved query is also valid: {names}." if names else str(error)
