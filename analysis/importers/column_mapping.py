"""The mapping from roles, such as reward, to columns or arrays: by option, or else by conventional name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.importers.base import ImportOptions

_MAX_LISTED_NAMES = 20
_MAX_LISTED_NAME_LENGTH = 40

_ID_SUFFIX = "(id|ids|index|idx|number|num|nr|no)?"
# These names can also identify a group of several episodes.
AMBIGUOUS_EPISODE_PATTERN = f"(game|run){_ID_SUFFIX}"
# By role, patterns in order of priority. They match names after `normalise_name`.
SINGLE_COLUMN_PATTERNS = {
    "episode": (
        f"episodes?{_ID_SUFFIX}",
        f"(ep|eps|traj|trajectory|rollout|trial|path|line){_ID_SUFFIX}",
        AMBIGUOUS_EPISODE_PATTERN,
    ),
    "step": (
        f"t|(episode)?(time)?steps?{_ID_SUFFIX}",
        f"frame{_ID_SUFFIX}|tick",
        "time(stamp)?s?|date(time)?",
    ),
    "agent": (f"(agent|policy|model|checkpoint|run)({_ID_SUFFIX}|name)",),
    "env": ("env(ironment)?(id|name)?",),
    "reward": ("(step|next)?(rewards?|rews?)t?",),
    "terminated": (
        "(is)?(terminated|terminals?|terminations?)",
        "terminateds|nextterminated",
    ),
    "truncated": ("(is)?(truncated|truncations?|timeouts?|timelimittruncated)", "truncateds|nexttruncated"),
    "done": ("(is|next)?dones?|islast",),
    "first": ("episodestarts?|isfirst",),
    "value": ("(state)?values?|vpreds?",),
    "entropy": ("entropy",),
    "seed": ("seed",),
}
_STATE_PREFIX = r"(observations?|obs|states?|s(?=[\W_]*\d))(?![a-z])"
_ACTION_PREFIX = r"(actions?|acts?|a(?=[\W_]*\d))(?![a-z])"
# By role, a pattern for the start of a name after `_to_snake_case`.
MULTI_COLUMN_PATTERNS = {
    "next_state": rf"(next|new)[\W_]*({_STATE_PREFIX}|s$)"
    rf"|({_STATE_PREFIX}|s[\W_]).*(?<![a-z])(next|prime|tp1)(?![a-z])",
    "state": rf"{_STATE_PREFIX}(?![\W_]+(mean|std|var|rms|min|max|id|name)$)",
    "q_values": r"q$|q[\W_]*val(ue)?s?[\W_]*\d*$",
    "probabilities": r"(action[\W_]*)?(probs?|probabilit(y|ies))[\W_]*\d*$",
    "action": rf"{_ACTION_PREFIX}(?![\W_]+(log|prob|mask|mean|std|name|dist|noise))",
}
# A column with the complete action, which takes priority over other names that start with "action".
_FULL_ACTION_PATTERN = "(actions?|acts?)(id|idx|index|t|taken)?|actionname"
# Per-step metadata that is not part of the state.
NON_STATE_PATTERN = (
    r"(info|next|action|task)\w*|\w*(reward|return)\w*|ep(isode)?len(gth)?|score|state(id|name)|"
    r"log(prob|pi)s?|loss|epsilon|lifelost|qgap|(global|total)(time)?steps?|time(stamp)?s?|(is)?success"
)
# LeRobot's padding masks.
PADDING_MASK_PATTERN = r"\w+ispad"
_NEXT_NAME_PATTERN = r"(?:next|new)[\W_]+(.+)|(.+?)[\W_]+(?:next|new|prime|tp1)(?:\s*\(\D*\))?"
# Words that suggest a role, in a name that the column patterns do not match.
_ROLE_KEYWORD_PATTERNS = {
    "done": r"dones?|terminat(eds?|ions?)|terminals?(?! (obs|state|vel))|truncat(eds?|ions?)|time ?outs?"
    r"|(episode|ep|game|is) (ends?|ended|over|starts?)|finished|resets?",
    "reward": r"rewards?|rews?",
    "action": r"actions?|acts?",
}
ROW_INDEX_PATTERN = r"|index|unnamed\d*|indexlevel\d+|id"


@dataclass(frozen=True)
class ColumnMapping:
    """The column or array names for each role."""

    single: dict[str, str]
    """For the roles of `SINGLE_COLUMN_PATTERNS`. A role without a column has no key."""
    multiple: dict[str, list[str]]
    """For every role of `MULTI_COLUMN_PATTERNS`."""
    unmapped: list[str]
    has_explicit_state: bool
    """Whether the `state` option was set."""


def normalise_name(name: str) -> str:
    """Case-fold `name`, and remove punctuation, whitespace and a trailing unit in parentheses."""
    return re.sub(r"[\W_]+", "", re.sub(r"\s*\(\D*\)$", "", name.strip()).casefold())


def matches_pattern(name: str, pattern: str) -> bool:
    """Return whether `pattern` matches the whole of the normalised `name`."""
    return re.fullmatch(pattern, normalise_name(name)) is not None


def guess_role(name: str) -> str | None:
    """Return "done", "reward" or "action" if a word in `name` suggests that role."""
    words = re.sub(r"[\W_\d]+", " ", _to_snake_case(name))
    return next(
        (role for role, pattern in _ROLE_KEYWORD_PATTERNS.items() if re.search(rf"\b({pattern})\b", words)),
        None,
    )


def find_next_columns(names: Sequence[str]) -> dict[str, str]:
    """Map each of `names` to the column with its next value, if any, such as pos to pos_next."""
    next_names = {
        normalise_name(match[1] or match[2]): name
        for name in names
        if (match := re.fullmatch(_NEXT_NAME_PATTERN, _to_snake_case(name)))
    }
    return {name: next_names[normalise_name(name)] for name in names if normalise_name(name) in next_names}


def infer_column_mapping(names: Sequence[str], options: ImportOptions) -> ColumnMapping:
    """Assign roles to `names`: first those that `options` sets, then the others by pattern.

    Raises:
        VisitorError: If an option names a column that is not in `names`.
    """
    single: dict[str, str] = {}
    multiple = {role: _resolve_names(names, getattr(options, role)) for role in ("state", "action")}
    # The option value "none" disables a role, even if a name matches its pattern.
    disabled_roles = {
        role
        for role in (*SINGLE_COLUMN_PATTERNS, *multiple)
        if getattr(options, role, None) in ("none", ("none",))
    }
    if "done" in disabled_roles:
        disabled_roles |= {"terminated", "truncated"}
    for role in SINGLE_COLUMN_PATTERNS.keys() - disabled_roles - {"env"}:
        if requested_name := getattr(options, role, None):
            single[role] = _resolve_names(names, [requested_name])[0]
    explicit_names = {*single.values(), *multiple["state"], *multiple["action"]}
    unmapped_names = [name for name in names if name not in explicit_names]
    # "a" and "r" mean action and reward only if both are present.
    has_abbreviations = {"a", "r"} <= set(map(normalise_name, unmapped_names))
    for role, patterns in SINGLE_COLUMN_PATTERNS.items():
        patterns = (*patterns, "r") if has_abbreviations and role == "reward" else patterns
        matches = (name for pattern in patterns for name in unmapped_names if matches_pattern(name, pattern))
        if role not in single and role not in disabled_roles and (name := next(matches, None)):
            single[role] = name
            unmapped_names.remove(name)
    action_pattern = f"{_FULL_ACTION_PATTERN}|a" if has_abbreviations else _FULL_ACTION_PATTERN
    for role, pattern in MULTI_COLUMN_PATTERNS.items():
        if not multiple.get(role) and role not in disabled_roles:
            multiple[role] = [
                name
                for name in unmapped_names
                if re.match(pattern, _to_snake_case(name)) and not matches_pattern(name, PADDING_MASK_PATTERN)
            ]
            if role == "action":
                full_action_names = [name for name in unmapped_names if matches_pattern(name, action_pattern)]
                multiple[role] = full_action_names[:1] or multiple[role]
            unmapped_names = [name for name in unmapped_names if name not in multiple[role]]
    return ColumnMapping(single, multiple, unmapped_names, has_explicit_state=bool(options.state))


def shorten_camera_name(name: str) -> str:
    """Return the last part of `name`, such as "top" for "observation.images.top"."""
    return re.split(r"[./]", name)[-1]


def select_cameras(names: Sequence[str], options: ImportOptions) -> list[str]:
    """Return the cameras among `names` that the `cameras` option selects, by whole name or last part."""
    if options.cameras in ((), ("none",)):
        return [] if options.cameras else list(names)
    selected_names = []
    for requested_name in options.cameras:
        matches = [name for name in names if requested_name in (name, shorten_camera_name(name))]
        if not matches:
            raise VisitorError(
                f"no camera is named {requested_name!r}. Available cameras: {format_names(names) or 'none'}."
            )
        selected_names += matches
    return list(dict.fromkeys(selected_names))


def _to_snake_case(name: str) -> str:
    """Split camel case, so that "obsPosition" starts with the word "obs" and "obstacle" does not."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip()).casefold()


def _resolve_names(names: Sequence[str], requested_names: Sequence[str]) -> list[str]:
    """Return the `names` that `requested_names` select. A trailing * selects by prefix."""
    if tuple(requested_names) == ("none",):
        return []
    resolved_names = []
    for requested_name in requested_names:
        if requested_name.endswith("*"):
            matches = [name for name in names if name.casefold().startswith(requested_name[:-1].casefold())]
        elif requested_name in names:
            matches = [requested_name]
        else:
            matches = [name for name in names if normalise_name(name) == normalise_name(requested_name)][:1]
        if not matches:
            raise VisitorError(
                f"no column or array is named {requested_name!r}. Available names: {format_names(names)}."
            )
        resolved_names += matches
    return list(dict.fromkeys(resolved_names))


def format_names(names: Sequence[str]) -> str:
    """Join `names` with commas, truncating long names and long lists."""
    text = ", ".join(name[:_MAX_LISTED_NAME_LENGTH] for name in names[:_MAX_LISTED_NAMES])
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text
