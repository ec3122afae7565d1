"""Inference of episode boundaries in rows without episode ids."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from rlvisitor.analysis.core.arrays import Mask
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.row_stream import RowStream
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.importers.base import ImportOptions
from rlvisitor.analysis.importers.continuity import find_jumps, is_continuous_after
from rlvisitor.analysis.importers.space_inference import compute_episode_lengths

END_ROLES = ("terminated", "truncated", "done")
# These may stay set from the terminal state until the episode is reset.
_TERMINAL_ROLES = ("terminated", "done")


@dataclass
class Boundaries:
    ends: Mask
    """True at the last row of each episode."""
    sources: list[str] = field(default_factory=list)
    """Display names of the columns or evidence that the boundaries came from."""
    warnings: list[str] = field(default_factory=list)

    @property
    def description(self) -> str:
        return f"split by {', '.join(self.sources)}" if self.sources else "all rows are one episode"


def infer_boundaries(
    markers: Mapping[str, tuple[str, Mask]],
    group_ends: Mask,
    states: Sequence[RowStream],
    next_states: Sequence[RowStream],
    options: ImportOptions,
) -> Boundaries:
    """Combine end flags, discontinuities and the step limit. Every inference adds a warning.

    Args:
        markers: By role, a name and a mask of last rows. A role outside `END_ROLES` marks resets.
        group_ends: The last row of each agent or environment, including the last row overall.
        states: The observations of each part of the state.
        next_states: Their next observations, or empty.
        options: Gives the step limit, through `step_limit` or `env`.
    """
    markers, warnings = _drop_unrelated_restarts(markers, group_ends)
    terminals, resets = np.zeros_like(group_ends), np.zeros_like(group_ends)
    for role, (_, mask) in markers.items():
        (terminals if role in _TERMINAL_ROLES else resets)[mask] = True
    boundaries = Boundaries(
        terminals | resets | group_ends, [name for name, mask in markers.values() if mask.any()], warnings
    )
    _merge_repeated_terminals(boundaries, terminals, resets, group_ends)
    if boundaries.ends.all():
        return boundaries
    is_jump = np.zeros_like(group_ends)
    for observations, next_observations in zip(states, next_states, strict=False):
        is_jump[:-1] |= find_jumps(observations, next_observations)
    has_timeouts = _split_at_jumps(boundaries, is_jump)
    has_timeouts |= any(mask.any() for role, (_, mask) in markers.items() if role != "terminated")
    if options.step_limit:
        _split_at_step_limit(boundaries, options.step_limit)
    elif options.step_limit is None and not has_timeouts:
        step_limit = _get_step_limit(options.env) if options.env else None
        hint = "If the environment has a time limit, pass --env or --step-limit."
        if step_limit:
            _apply_registered_limit(boundaries, step_limit, states, terminals)
        elif not boundaries.sources and options.episode != "none":
            boundaries.warnings.append(
                f"No episode boundary was found, so consecutive rows were read as one episode. {hint}"
            )
        elif boundaries.sources and "truncated" not in markers:
            boundaries.warnings.append(
                f"Nothing marks a timeout, so an episode that timed out is joined to the next. {hint}"
            )
    if (single_step_count := np.count_nonzero(compute_episode_lengths(boundaries.ends) == 1)) > 1:
        boundaries.warnings.append(
            f"{single_step_count:,} episodes have a single step. If an end flag stays set after the "
            "terminal state, pass --done none and --step-limit."
        )
    return boundaries


def hash_changed_boundaries(ends: Mask, flagged_ends: Mask) -> str:
    """Return a digest of `ends` for the import's fingerprint, or "" if the flags alone give them."""
    if np.array_equal(ends[:-1], flagged_ends[:-1]):
        return ""
    return hashlib.sha256(compute_episode_lengths(ends).astype("<i8").tobytes()).hexdigest()


def _find_last_flags(flags: Mask) -> Mask:
    """Return the last row of each run of `flags`."""
    return np.asarray(flags & ~np.append(flags[1:], False))


def _drop_unrelated_restarts(
    markers: Mapping[str, tuple[str, Mask]], group_ends: Mask
) -> tuple[Mapping[str, tuple[str, Mask]], list[str]]:
    """Drop the "restart" marker, with a warning, if the step column continues after most end flags.

    Such a column counts something else, such as the steps of a rollout buffer.
    """
    flags = [markers[role][1] for role in END_ROLES if role in markers]
    if "restart" not in markers or not flags:
        return markers, []
    (name, restarts), flag_mask = markers["restart"], np.logical_or.reduce(flags)
    restarts_at_flags = restarts[_find_last_flags(flag_mask) & ~group_ends]
    if not (restarts & ~flag_mask).any() or 2 * np.count_nonzero(restarts_at_flags) >= len(restarts_at_flags):
        return markers, []
    warning = (
        f"Ignored the {name}, because most end flags are not followed by one. "
        "To split there instead, pass --done none."
    )
    return {role: marker for role, marker in markers.items() if role != "restart"}, [warning]


def _merge_repeated_terminals(
    boundaries: Boundaries, terminals: Mask, resets: Mask, group_ends: Mask
) -> None:
    """Merge each run of terminal flags that lasts until a reset into one episode, in `boundaries`."""
    outer_ends = resets | group_ends
    is_repeated = terminals & np.append(terminals[1:], False) & ~outer_ends
    repeated_rows, other_rows = np.flatnonzero(is_repeated), np.flatnonzero(~is_repeated)
    merged_rows = repeated_rows[resets[other_rows[np.searchsorted(other_rows, repeated_rows)]]]
    # Such runs also arise by chance where the flag does end episodes, and a collector truncates rollouts.
    is_coincidental = 2 * len(merged_rows) < np.count_nonzero(_find_last_flags(terminals) & ~outer_ends)
    has_single_step_episodes = terminals[np.roll(outer_ends, 1)].mean() > 0.5
    if not len(merged_rows) or is_coincidental or has_single_step_episodes:
        return
    boundaries.ends[merged_rows] = False
    lengths = compute_episode_lengths(outer_ends)
    if len(lengths) > 1 and (lengths[:-1] == lengths.max()).all():
        # With a fixed horizon, the flag marks a goal that the agent can also leave again.
        boundaries.ends = outer_ends
    boundaries.warnings.append(
        "The terminal flag stays set until the reset, so those steps were kept in their episode."
    )


def _split_at_jumps(boundaries: Boundaries, is_jump: Mask) -> bool:
    """Split where the next observation is not the following row's. Return whether such jumps mark resets."""
    unflagged_jumps = is_jump & ~boundaries.ends
    if not (jump_count := np.count_nonzero(unflagged_jumps)):
        return bool(is_jump.any())
    if 2 * jump_count > np.count_nonzero(~boundaries.ends):
        boundaries.warnings.append(
            "In most rows the next observation is not the following row's observation. If the rows are "
            "shuffled, or interleave several environments, these episodes are not trajectories."
        )
        return False
    # With end flags, an unflagged jump can only be a timeout, so its episode has about the maximum length.
    lengths = compute_episode_lengths(boundaries.ends | is_jump)
    jump_lengths = lengths[unflagged_jumps[np.cumsum(lengths) - 1]]
    if boundaries.sources and 2 * np.count_nonzero(jump_lengths >= lengths.max() - 1) < jump_count:
        boundaries.warnings.append(
            f"In {format_count(int(jump_count), 'row')} without a flag, the next observation is not the "
            "following row's observation. They do not fit a time limit, so no episode was ended there. "
            "To split at every such jump, pass --done none."
        )
        return False
    boundaries.ends |= is_jump
    boundaries.sources.append("jumps in the next observation")
    boundaries.warnings.append(
        f"Ended {format_count(int(jump_count), 'episode')} where no flag is set, but the next observation "
        "is not the following row's observation."
    )
    return True


def _find_timeouts(ends: Mask, step_limit: int) -> Mask:
    """Return the rows outside `ends` at which an episode reaches `step_limit`."""
    lengths = compute_episode_lengths(ends)
    step_numbers = np.arange(1, len(ends) + 1) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    return np.asarray((step_numbers % step_limit == 0) & ~ends)


def _split_at_step_limit(boundaries: Boundaries, step_limit: int) -> None:
    if (timeouts := _find_timeouts(boundaries.ends, step_limit)).any():
        boundaries.ends |= timeouts
        boundaries.sources.append(f"the step limit of {step_limit:,}")


def _apply_registered_limit(
    boundaries: Boundaries, step_limit: int, states: Sequence[RowStream], terminals: Mask
) -> None:
    """Split at `step_limit`, unless `states` show that the file was recorded with another limit."""
    if not (timeouts := _find_timeouts(boundaries.ends, step_limit)).any():
        return
    if is_continuous_after(states, timeouts, terminals):
        boundaries.warnings.append(
            f"Episodes exceed the environment's step limit of {step_limit:,}, but the observations show no "
            f"reset there, so they were not split. To split them, pass --step-limit {step_limit}."
        )
        return
    _split_at_step_limit(boundaries, step_limit)
    boundaries.warnings.append(
        f"Ended {format_count(int(timeouts.sum()), 'episode')} where no flag is set, at the environment's "
        f"step limit of {step_limit:,}. For another limit pass --step-limit, or 0 for none."
    )


def _get_step_limit(env_id: str) -> int | None:
    """Return the registered `max_episode_steps`, or None: `env_id` may be any name."""
    import gymnasium as gym

    from rlvisitor.analysis.envs import registry

    if env_id not in gym.registry:
        with suppress(VisitorError):
            env_id = registry.resolve_env_config(EnvConfig(id=env_id), trust=False)[0].id
    return gym.registry[env_id].max_episode_steps if env_id in gym.registry else None
