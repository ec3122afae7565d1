"""Redaction of credentials and local paths from content that is shared with other people."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from dash.development.base_component import Component

from rlvisitor.analysis.core.catalog import Catalog
from rlvisitor.analysis.core.private_names import CREDENTIAL_NAME_PATTERN, PATH_NAME_PATTERN

REDACTED = "[redacted]"
# A shorter value is removed only next to its name, since it would also match ordinary words and numbers.
MIN_LITERAL_LENGTH = 6

_PATH_TAIL_PATTERN = r"""[^\s'"<>,;)\]}]*[^\s'"<>,;)\]}.:]"""
_STRING_PATTERN = r"""(?:'[^']*'|"[^"]*")"""
# Each match is replaced, except for its group `context`.
PRIVATE_TEXT_PATTERNS = tuple(
    re.compile(pattern)
    for pattern in (
        r"(?P<context>\bBearer )[\w.~+/=-]{8,}",
        # In a query: name == value, name in [values], and value == name.
        rf"(?i)(?P<context>{CREDENTIAL_NAME_PATTERN}`?\s*(?:[=!]=|\b(?:not\s+)?in\b)\s*)"
        rf"(?:{_STRING_PATTERN}|\d{{{MIN_LITERAL_LENGTH},}}"
        rf"|[(\[{{](?:\s*(?:{_STRING_PATTERN}|\d+)\s*,?)+\s*[)\]}}])",
        rf"(?i)(?P<context>){_STRING_PATTERN}(?=\s*[=!]=\s*`?[\w.]*{CREDENTIAL_NAME_PATTERN}\b)",
        # name=value and 'name': value. In prose, "name: value" only if the value has a digit.
        rf"""(?i)(?P<context>{CREDENTIAL_NAME_PATTERN}(?:\s?=(?!=)\s?|['"]:\s?|:\s?(?=\S*\d)))"""
        rf"""(?!(?:True|False|None)\b|{re.escape(REDACTED)})(?:'[^']*'|"[^"]*"|[^\s,;&)}}]+)""",
        # The user and password of a URL.
        r"(?P<context>://)[^\s/]+(?=@)",
        # Keys of OpenAI, Hugging Face, GitHub, GitLab, Slack, AWS and Google, and JSON Web Tokens.
        r"(?P<context>\b)(?:sk-|hf_|gh[pousr]_|github_pat_|glpat-|xox[abp]-|AKIA|AIza|eyJ)"
        r"(?=[\w.-]*[A-Z\d])[\w.-]{16,}",
        # POSIX, Windows and UNC paths. An absolute one needs two parts, to exclude the unit in "steps /s".
        r"""(?P<context>^|[\s=:,'"`(\[{])"""
        rf"(?:file://|~[\w.-]*[/\\]|\.\.?[/\\]|/[\w.~-]+/|[A-Za-z]:[/\\](?!/)|\\\\){_PATH_TAIL_PATTERN}",
    )
)


class Redactor:
    """A filter for the private values in `argument_sets` and `queries`, and for text that looks private."""

    def __init__(
        self, argument_sets: Iterable[Mapping[str, Any]], workspace_root: Path, queries: Iterable[str] = ()
    ) -> None:
        query_strings = [literal[1:-1] for query in queries for literal in re.findall(_STRING_PATTERN, query)]
        values = {str(workspace_root), *_find_private_values([*argument_sets, query_strings], "", False)}
        # Within a list or a dict, a value is printed with the escapes of `repr`.
        values |= {repr(value)[1:-1] for value in values}
        literals = sorted(values, key=len, reverse=True)
        self._literal_pattern = re.compile(
            rf"(?<!\w)(?:{'|'.join(map(re.escape, literals))})(?:{_PATH_TAIL_PATTERN})?"
        )

    @classmethod
    def from_catalog(cls, catalog: Catalog, workspace_root: Path, queries: Iterable[str] = ()) -> Self:
        """Build the filter for all agents' and episodes' arguments, success definitions and `queries`."""
        argument_sets: list[Mapping[str, Any]] = []
        for agent in catalog.agents:
            argument_sets += [
                agent.spec.env.arguments,
                *(wrapper.arguments for wrapper in agent.spec.env.wrappers),
            ]
            argument_sets += [group.condition.env_args for group in agent.conditions]
        definitions = filter(None, (environment.success_definition for environment in catalog.environments))
        return cls(argument_sets, workspace_root, [*definitions, *queries])

    def redact_text(self, text: str) -> str:
        text = self._literal_pattern.sub(REDACTED, text)
        for pattern in PRIVATE_TEXT_PATTERNS:
            text = pattern.sub(rf"\g<context>{REDACTED}", text)
        return text

    def redact_tree(self, node: Any) -> Any:
        """Return a copy of Dash components or a Plotly figure with every text and attribute redacted."""
        if isinstance(node, str):
            return node if re.match(r"data:image/[\w+]+[;,]", node) else self.redact_text(node)
        if isinstance(node, list | tuple):
            return [*map(self.redact_tree, node)]
        if isinstance(node, dict):
            return {key: self.redact_tree(value) for key, value in node.items()}
        if isinstance(node, Component):
            return type(node)(**self.redact_tree(node.to_plotly_json()["props"]))
        return node


def _find_private_values(value: object, name: str, is_credential: bool) -> Iterator[str]:
    """Yield the credentials and paths in a nested argument value.

    `name` is the nearest enclosing key, and `is_credential` is whether any enclosing key names a credential.
    """
    if isinstance(value, dict):
        for key, child in value.items():
            is_credential_key = bool(re.search(rf"(?i){CREDENTIAL_NAME_PATTERN}(?![a-z])", str(key)))
            yield from _find_private_values(child, str(key), is_credential or is_credential_key)
    elif isinstance(value, list | tuple):
        for child in value:
            yield from _find_private_values(child, name, is_credential)
    elif len(text := str(value)) >= MIN_LITERAL_LENGTH and (
        is_credential or (isinstance(value, str) and (_is_random_key(name, text) or _is_path(name, text)))
    ):
        yield text


def _is_random_key(name: str, text: str) -> bool:
    """Return whether `text` has 20 consecutive mixed letters and digits, or 8 if `name` ends in `key`."""
    min_length = 8 if name.lower().endswith("key") else 20
    runs = re.findall(rf"[A-Za-z\d]{{{min_length},}}", text)
    return any(not (run.isalpha() or run.isdigit()) for run in runs)


def _is_path(name: str, text: str) -> bool:
    """Return whether `text` is a path, even a relative one or one with spaces. ALE/Pong-v5 is not."""
    if re.match(r"\w+://", text) or not re.search(r"[/\\]", text):
        return False
    return bool(
        re.search(rf"(?i){PATH_NAME_PATTERN}$", name) or re.search(r"^([/\\~.]|\w:)|\.[A-Za-z]\w*$", text)
    )
