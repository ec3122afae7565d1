"""Names of training runs, from the parts of their paths that tell them apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

_SEED = re.compile(
    r"(?<![a-z0-9])(?:(?i:seed|run|trial|fold|rep|repeat|version)[ _=-]?|s)"
    r"(?P<labelled>\d{1,20})(?!\.?\d|[a-z])"
    r"|(?i:seed)[ _=-]?(?P<attached>\d{1,20})"
    r"|^(?P<bare>\d{1,20})$"
    # The experiment numbers of RL Zoo, SB3's logger and `VisitorCallback`: CartPole-v1_2, PPO_2 and PPO 2.
    r"|(?:(?<=-v\d)|(?<=[A-Z][A-Z0-9][A-Z0-9]))[_ ](?P<index>\d{1,3})$"
)
_TIMESTAMP = re.compile(
    r"(?<!\d)(?:20\d\d[-_.]?[01]\d[-_.]?[0-3]\d(?:[T _-]{1,2}\d\d(?:[-_:.]?\d\d){1,2})?|1\d{9}(?:\.\d+)?"
    r"|\d\d[-:]\d\d[-:]\d\d)(?!\d)"
)
_SEPARATORS = " _-.,="

PathParts = tuple[str, ...]


def is_path_source(source: str) -> bool:
    """Return whether an `AgentSpec.source` is a path. That of a live policy is empty or a random token."""
    return "/" in source or "\\" in source


def split_path(path: str) -> PathParts:
    """Split a path of any operating system, since a workspace may have been recorded on another."""
    return tuple(filter(None, re.split(r"[/\\]", path)))


def format_run_name(directory_name: str, algorithm: str) -> str:
    """Return a lone run's name. RL Zoo's dqn/SeaquestNoFrameskip-v4_1 becomes "DQN Seaquest 1"."""
    if match := re.fullmatch(r"(?:ALE-)?(.+?)(?:NoFrameskip)?-v\d+_(\d+.*)", directory_name):
        return f"{algorithm} {match[1]} {match[2]}".strip()
    return directory_name if algorithm.lower() in directory_name.lower() else f"{algorithm} {directory_name}"


def find_path_seed(path: str) -> int | None:
    """Return the last seed or repetition number that `path` states, such as 3 for lr3e-4/seed3/model."""
    matches = [match for part in split_path(path) for match in _SEED.finditer(_TIMESTAMP.sub("", part))]
    return int(matches[-1][matches[-1].lastgroup or 0]) if matches else None


@lru_cache(maxsize=4096)
def strip_seed(part: str, seed: int | None = None) -> str:
    """Return one part of a path without seeds, repetition numbers and timestamps.

    Args:
        seed: The run's known seed, which is also removed where it has no label, as in ppo_42.
    """
    stripped_part = _SEED.sub("", _TIMESTAMP.sub("", part))
    if seed is not None and not _SEED.search(part):
        stripped_part = re.sub(rf"(?<=[_ ]){seed}(?=_*$)|(?<=__){seed}(?=__)", "", stripped_part)
    return re.sub(r"([ _-])[ _-]+", r"\1", stripped_part).strip(_SEPARATORS)


def get_configuration_path(path: str, seed: int | None = None) -> PathParts:
    """Return the parts of `path` that the seeds of one configuration share."""
    return tuple(filter(None, (strip_seed(part, seed) for part in split_path(path))))


def shorten_paths(paths: Sequence[str], keep_last_part: bool = False) -> list[str]:
    """Return the shortest ending of each path that tells it apart, without the parts that all share.

    An ending always includes a seed's directory, and a configuration's directory if those differ.
    """
    all_parts = [split_path(path) for path in paths]
    max_depth = max(map(len, all_parts))
    rows = [("",) * (max_depth - len(parts)) + parts for parts in all_parts]

    def count_configurations(depth: int) -> int:
        return len({tuple(map(strip_seed, row[-depth:])) for row in rows})

    depth = next(
        depth
        for depth in range(1, max_depth + 1)
        if len({row[-depth:] for row in rows}) == len({*rows})
        and count_configurations(depth) >= min(2, count_configurations(max_depth))
    )
    indices = [
        index
        for index in range(max_depth - depth, max_depth)
        if len({row[index] for row in rows}) > 1
        or not strip_seed(rows[0][index])
        or (keep_last_part and index == max_depth - 1)
    ]
    names = ["/".join(filter(None, (row[index] for index in indices))) for row in rows]
    # Paths of different lengths may need their shared parts.
    if all(names) and len({*names}) == len({*rows}):
        return names
    return ["/".join(filter(None, row[-depth:])) for row in rows]


def choose_path_names(
    algorithm_by_path: Mapping[str, str], used_names: Collection[str] = ()
) -> dict[str, str]:
    """Return a name for each run whose `format_run_name` would not tell it from a similar run.

    Runs are similar if the last parts of their paths differ at most in a seed. They keep their own names if
    those of each algorithm are in one directory.

    Args:
        algorithm_by_path: The algorithm of each run of one environment, by its path.
        used_names: The names of the environment's other runs.
    """
    families: dict[str, list[str]] = defaultdict(list)
    for path in algorithm_by_path:
        families[strip_seed(split_path(path)[-1])].append(path)
    names = {
        path: format_run_name(split_path(path)[-1], algorithm_by_path[path]) for path in algorithm_by_path
    }
    ambiguous_families = [
        paths
        for paths in families.values()
        if len({names[path] for path in paths}) < len(paths)
        or len({(algorithm_by_path[path], split_path(path)[:-1]) for path in paths})
        > len({algorithm_by_path[path] for path in paths})
    ]
    for paths in ambiguous_families:
        names.update(zip(paths, shorten_paths(paths), strict=True))
    name_counts = Counter([*names.values(), *used_names])
    for paths in ambiguous_families:
        if any(name_counts[names[path]] > 1 for path in paths):
            names.update(zip(paths, shorten_paths(paths, keep_last_part=True), strict=True))
    return {path: names[path] for paths in ambiguous_families for path in paths}
