"""The report of the columns that an import used and ignored, stored as lines of the agent's pipeline."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rlvisitor.analysis.importers.column_mapping import format_names, guess_role

WARNING_PREFIX = "Warning: "
_ROLE_NOUNS = {"done": "an end flag", "reward": "a reward", "action": "an action"}


class ImportNotice(UserWarning):
    """An import inferred something, ignored something that looks relevant, or added nothing."""


@dataclass
class ImportSummary:
    """The names of the columns or arrays in each role, with the importer's notes and warnings."""

    episodes: str
    """A description of how the rows were split into episodes."""
    state: Sequence[str]
    action: Sequence[str]
    reward: str | None
    extra: Sequence[str] = ()
    """Stored with the steps, without one of the roles above."""
    ignored: Sequence[str] = ()
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    end_flags: Sequence[str] = ()

    def format_lines(self) -> tuple[str, ...]:
        warnings = (*self.warnings, *self._iter_unused_role_warnings())
        return (
            f"Episodes: {self.episodes}",
            f"State: {format_names(self.state)}",
            f"Action: {format_names(self.action) or 'none'}",
            f"Reward: {self.reward or 'none'}",
            *([f"End flags: {format_names(self.end_flags)}"] if self.end_flags else []),
            *([f"Also stored: {format_names(self.extra)}"] if self.extra else []),
            f"Ignored: {format_names(self.ignored) or 'nothing'}",
            *self.notes,
            *(WARNING_PREFIX + warning for warning in warnings),
        )

    def _iter_unused_role_warnings(self) -> Iterable[str]:
        """Yield warnings for names that suggest an end flag, or a reward or action where none was found."""
        is_mapped = {"done": False, "reward": bool(self.reward), "action": bool(self.action)}
        for role, noun in _ROLE_NOUNS.items():
            names = [name for name in (*self.extra, *self.ignored) if guess_role(name) == role]
            if names and not is_mapped[role]:
                hint = f"To use one, pass --{role}."
                yield f"Named like {noun}, but not used as one: {format_names(names)}. {hint}"


def split_warnings(pipeline: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the lines of `pipeline` that are not warnings, and the warnings without their prefix."""
    return (
        [line for line in pipeline if not line.startswith(WARNING_PREFIX)],
        [line.removeprefix(WARNING_PREFIX) for line in pipeline if line.startswith(WARNING_PREFIX)],
    )
