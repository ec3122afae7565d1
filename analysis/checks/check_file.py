"""The TOML file of checks: its validation, with the line of each mistake, and edits that keep comments."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rlvisitor.analysis.checks.spec import (
    CheckSpec,
    EpisodeCount,
    Texts,
    describe_unknown_name,
    iter_mistakes,
)
from rlvisitor.analysis.checks.toml_text import TableLocation, format_value, locate_keys
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel

MAX_FILE_BYTES = 1_000_000
MAX_LISTED_MISTAKES = 20
ARRAY_NAME = "check"


class CheckFileError(VisitorError):
    """A check file has mistakes. Each line of the message names the line of one."""


class FileSettings(FrozenModel):
    """The keys above the first `[[check]]`."""

    model_config = ConfigDict(strict=True)

    paths: Texts = ()
    """Runs to add to the workspace and check, relative to the file."""
    env: str | None = Field(None, min_length=1)
    """The environment of `paths`, and the default of each check's `env`."""
    episodes: EpisodeCount | None = None
    """The default of each check's `episodes`."""


@dataclass(frozen=True)
class CheckFile:
    """A valid check file, which may have no checks."""

    source: str
    """The file's name in messages."""
    text: str
    settings: FileSettings
    checks: tuple[CheckSpec, ...]
    """With the defaults of `settings` applied."""
    locations: Mapping[str, TableLocation]
    """By check name."""
    setting_lines: Mapping[str, int]

    @property
    def is_inline(self) -> bool:
        """Whether the checks are written as `check = [{...}]`, and so cannot be edited one by one."""
        return any(location.last_line is None for location in self.locations.values())

    def create_error(self, check: CheckSpec, key: str, message: object) -> CheckFileError:
        """Return the error for a mistake in the key `key` of `check`."""
        location = self.locations[check.name]
        line = location.key_lines.get(key) or self.setting_lines.get(key) or location.line
        return _create_error(self.source, [(line, str(message))])

    def create_setting_error(self, key: str, message: object) -> CheckFileError:
        return _create_error(self.source, [(self.setting_lines.get(key, 1), str(message))])

    def get_check(self, name: str) -> CheckSpec:
        if name not in self.locations:
            raise VisitorError(describe_unknown_name("check", name, self.locations))
        return next(check for check in self.checks if check.name == name)

    def get_block(self, name: str) -> str:
        """Return the text of the check `name`, with the comments directly above it."""
        return self._split_text(name)[1]

    def replace_block(self, name: str, block: str) -> str:
        """Return `text` with the check `name` replaced by `block`, which is empty to delete it."""
        before, _, after = self._split_text(name)
        if block.strip():
            return f"{before}{block.strip()}\n{after}"
        after = after.lstrip("\r\n")
        return before + after if after or not before.strip() else before.rstrip() + "\n"

    def _split_text(self, name: str) -> tuple[str, str, str]:
        location = self.locations[self.get_check(name).name]
        if location.last_line is None:
            raise VisitorError(f"The check {name!r} is an inline table. Edit {self.source} as a whole.")
        lines = [f"{line}\n" for line in self.text.removesuffix("\n").split("\n")]
        start = location.line - 1
        # The last line of a multi-line string can look like a comment.
        last_lines = (other.last_line or 0 for other in self.locations.values() if other.line <= start)
        min_start = max(last_lines, default=0)
        while start > min_start and lines[start - 1].lstrip().startswith("#"):
            start -= 1
        end = location.last_line
        return "".join(lines[:start]), "".join(lines[start:end]), "".join(lines[end:])


def append_block(text: str, block: str) -> str:
    """Return the text of a check file with `block` added at its end."""
    return f"{text.rstrip()}\n\n{block.strip()}\n".lstrip("\n")


def format_check(check: CheckSpec) -> str:
    """Return `check` as a `[[check]]` table."""
    lines = (f"{key} = {format_value(value)}\n" for key, value in check if value is not None)
    return f"[[{ARRAY_NAME}]]\n{''.join(lines)}"


def decode_check_file(data: bytes, source: str) -> str:
    """Return the text of `data`, which needs to hold no more than the first `MAX_FILE_BYTES + 1` bytes."""
    if len(data) > MAX_FILE_BYTES:
        raise CheckFileError(f"{source} is larger than a check file's limit of {MAX_FILE_BYTES:,} bytes.")
    try:
        return data.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _create_error(source, [(line, "A TOML file must be UTF-8 text.")]) from None


def parse_check_file(text: str, source: str) -> CheckFile:
    """Parse and validate `text`. Queries, agents and environments are validated against a workspace later.

    Raises:
        CheckFileError: With the line of each mistake.
    """
    document = _parse_toml(decode_check_file(text.encode(errors="surrogatepass"), source), source)
    setting_lines, locations = locate_keys(text, ARRAY_NAME)
    tables = document.pop(ARRAY_NAME, [])
    if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        message = f"Start each check with [[{ARRAY_NAME}]], in double brackets."
        raise _create_error(source, [(setting_lines[ARRAY_NAME], message)])
    mistakes: list[tuple[int, str]] = []
    try:
        settings = FileSettings.model_validate(document)
    except ValidationError as error:
        settings = FileSettings()
        mistakes += ((setting_lines[key], message) for key, message in _describe_errors(error, FileSettings))
    defaults = settings.model_dump(exclude={"paths"}, exclude_none=True)
    checks: list[CheckSpec] = []
    locations_by_name: dict[str, TableLocation] = {}
    for table, location in zip(tables, locations, strict=True):
        try:
            check = CheckSpec.model_validate(defaults | table)
        except ValidationError as error:
            messages = [*_describe_errors(error, CheckSpec)]
        else:
            checks.append(check)
            messages = [*iter_mistakes(check)]
            if (first := locations_by_name.setdefault(check.name, location)) is not location:
                messages.append(("name", f"The check on line {first.line} is also named {check.name!r}."))
        mistakes += ((location.key_lines.get(key, location.line), message) for key, message in messages)
    if mistakes:
        raise _create_error(source, mistakes)
    return CheckFile(source, text, settings, tuple(checks), locations_by_name, setting_lines)


def _parse_toml(text: str, source: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line = min(error.lineno, text.rstrip().count("\n") + 1)
        raise _create_error(source, [(line, f"Invalid TOML at column {error.colno}: {error.msg}.")]) from None
    except RecursionError, ValueError:
        # `tomllib` gives no position for these.
        lengths = [*map(len, text.split("\n"))]
        message = "A value is nested too deeply, or has too many digits."
        raise _create_error(source, [(lengths.index(max(lengths)) + 1, message)]) from None


def _describe_errors(error: ValidationError, model: type[BaseModel]) -> Iterator[tuple[str, str]]:
    """Yield the key and the message of each of pydantic's errors."""
    valid_keys = [*model.model_fields, *([ARRAY_NAME] if model is FileSettings else [])]
    for details in error.errors():
        key = str(details["loc"][0])
        if details["type"] == "missing":
            yield key, f"The check needs a `{key}`."
        elif details["type"] != "extra_forbidden":
            constraint = details["msg"].replace("Input should", "It must").replace("tuple", "list")
            yield key, f"`{key}` is invalid. {constraint}, got {details['input']!r:.60}."
        elif key in CheckSpec.model_fields:
            yield key, f"`{key}` belongs below a [[{ARRAY_NAME}]] line."
        elif key in FileSettings.model_fields:
            yield key, f"`{key}` belongs above the first [[{ARRAY_NAME}]]."
        else:
            yield key, describe_unknown_name("key", key, valid_keys)


def _create_error(source: str, mistakes: Sequence[tuple[int, str]]) -> CheckFileError:
    lines = [f"{source}, line {line}: {message}" for line, message in sorted(mistakes)]
    if len(lines) > MAX_LISTED_MISTAKES:
        lines[MAX_LISTED_MISTAKES:] = [f"There are {len(lines) - MAX_LISTED_MISTAKES:,} more mistakes."]
    return CheckFileError("\n".join(lines))
