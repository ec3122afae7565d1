"""Storage of the users' success definitions, one record per environment."""

from contextlib import suppress
from pathlib import Path

from rlvisitor.analysis.core.errors import CorruptFileError, VisitorError, wrap_permission_errors
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.query.syntax import Query, QueryError
from rlvisitor.analysis.core.success_definition import parse_definition
from rlvisitor.cache.io.atomic import Staging
from rlvisitor.cache.io.checksums import encode_record
from rlvisitor.cache.io.corruption import get_file_signature, read_record, rename_corrupt_file
from rlvisitor.cache.io.ids import make_id


class SuccessDefinition(FrozenModel):
    """The content of a definition's file."""

    environment: str
    """The environment's key."""
    expression: str


def read_definition(path: Path) -> SuccessDefinition:
    """Read a definition, or raise `CorruptFileError` unless it parses and matches its file name."""
    definition = read_record(path, SuccessDefinition)
    if path.name != _make_file_name(definition.environment):
        raise CorruptFileError(f"{path} is corrupt: {definition.environment!r} does not match its file name.")
    try:
        parse_definition(definition.expression)
    except QueryError as error:
        raise CorruptFileError(f"{path} is corrupt. {error}") from error
    return definition


class SuccessDefinitions:
    """The `success-definitions/` directory of the workspace `root`."""

    def __init__(self, root: Path, staging: Staging) -> None:
        self._staging = staging
        self.directory = root / "success-definitions"

    def load_queries(self, load_errors: list[str]) -> dict[str, Query]:
        """Return the definitions by environment key. Each unreadable one appends to `load_errors`."""
        queries = {}
        for path in self._list_paths():
            try:
                definition = read_definition(path)
                queries[definition.environment] = parse_definition(definition.expression)
            except VisitorError as error:
                load_errors.append(
                    f"{error} Outcomes are judged without this success definition. "
                    "Set or clear it with `rlvisitor success`."
                )
            except FileNotFoundError:
                continue
        return queries

    def list_signatures(self) -> list[object]:
        """Return values that change whenever a definition is saved or removed."""
        return [(path.name, get_file_signature(path)) for path in self._list_paths()]

    def save_definition(self, definition: SuccessDefinition) -> None:
        path = self.directory / _make_file_name(definition.environment)
        self._preserve_corrupt_file(path)
        self._staging.write_bytes(path, encode_record(definition))

    def remove_definition(self, environment_key: str) -> None:
        """Remove an environment's definition, if it has one."""
        self._preserve_corrupt_file(path := self.directory / _make_file_name(environment_key))
        if path.exists():
            with suppress(FileNotFoundError):
                self._staging.remove(path)

    def _list_paths(self) -> list[Path]:
        return sorted(self.directory.glob("[!.]*.json"))

    @staticmethod
    def _preserve_corrupt_file(path: Path) -> None:
        with suppress(FileNotFoundError):
            try:
                read_definition(path)
            except CorruptFileError:
                with wrap_permission_errors(path):
                    rename_corrupt_file(path)


def _make_file_name(environment_key: str) -> str:
    return f"{make_id(environment_key, environment_key.encode())}.json"
