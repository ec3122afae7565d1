"""Grouping of training runs by their hyperparameters, and short names for the groups."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from rlvisitor.analysis.core.formatting import make_unique_name
from rlvisitor.analysis.core.run_identity import Hyperparameters, RunRecord
from rlvisitor.analysis.core.run_paths import PathParts, find_path_seed, get_configuration_path, shorten_paths
from rlvisitor.analysis.core.runs import RunEntry, RunGroup

MAX_NAME_KEYS = 3
MAX_NAME_VALUE_LENGTH = 24


@dataclass(frozen=True)
class _Run:
    entry: RunEntry
    record: RunRecord | None
    default_name: str
    configuration: PathParts
    """Its path, or else its name, without the seed."""
    seed: int | None
    """Its seed, or else the seed or repetition number in its path."""


def group_runs(runs: Sequence[RunEntry], records: Mapping[str, RunRecord]) -> list[RunGroup]:
    """Return the groups of one environment's `runs`, in the order of their first runs.

    Args:
        records: The stored records by run id, which hold the user's changes.
    """
    described_runs = [_describe_run(run, records.get(run.id)) for run in runs]
    automatic_groups = _find_automatic_groups(described_runs)
    group_names: dict[str, str] = {}
    for name, members in zip(_name_groups(automatic_groups), automatic_groups, strict=True):
        aliases = (run.record.group_alias for run in members if run.record and run.record.group_alias)
        alias = next(aliases, name)
        group_names |= {run.entry.id: (run.record and run.record.group) or alias for run in members}
    runs_by_name: dict[str, list[RunEntry]] = defaultdict(list)
    for run in runs:
        runs_by_name[group_names[run.id]].append(run)
    keys = list_differing_keys(runs)
    return [
        RunGroup(name, _get_shared_values(members, keys), tuple(members))
        for name, members in runs_by_name.items()
    ]


def list_differing_keys(runs: Sequence[RunEntry]) -> list[str]:
    """Return the hyperparameters that differ among `runs`, those that all of them have first.

    One that has a single value, but that only some runs have, is included only if nothing else tells those
    runs apart. Otherwise a second algorithm would add all of its settings.
    """
    values_by_key: dict[str, set[str]] = defaultdict(set)
    distinct_sets = [*{_encode_value(run.hyperparameters): run.hyperparameters for run in runs}.values()]
    for hyperparameters in distinct_sets:
        for key, value in hyperparameters.items():
            values_by_key[key].add(repr(value))
    keys = [key for key, values in values_by_key.items() if len(values) > 1]
    known_runs = [run for run in runs if run.has_known_hyperparameters]
    similar_sets = _group_by_key(known_runs, lambda run: repr([run.hyperparameters.get(key) for key in keys]))
    for similar_runs in similar_sets:
        key_counts = Counter(key for run in similar_runs for key in run.hyperparameters)
        keys += [key for key, count in key_counts.items() if count < len(similar_runs) and key not in keys]
    return sorted(
        keys, key=lambda key: (key != "algorithm", not all(key in item for item in distinct_sets), key)
    )


def format_hyperparameter(value: JsonValue) -> str:
    """Format a hyperparameter's value for a table or a name."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _describe_run(run: RunEntry, record: RunRecord | None) -> _Run:
    identity = run.agents[0].run_identity
    default_name = identity.default_name if identity else run.name
    path = (identity and identity.path) or default_name
    seed = find_path_seed(path) if run.seed is None else run.seed
    return _Run(run, record, default_name, get_configuration_path(path, run.seed), seed)


def _group_by_key[Item](items: Iterable[Item], get_key: Callable[[Item], Hashable]) -> list[list[Item]]:
    items_by_key: dict[Hashable, list[Item]] = defaultdict(list)
    for item in items:
        items_by_key[get_key(item)].append(item)
    return [*items_by_key.values()]


def _encode_value(value: JsonValue) -> str:
    return json.dumps(value, sort_keys=True)


def _find_automatic_groups(runs: Sequence[_Run]) -> list[list[_Run]]:
    groups: list[list[_Run]] = []
    for members in _group_by_key(runs, lambda run: _encode_value(run.entry.hyperparameters)):
        seeded_runs = [run for run in members if run.seed is not None]
        # One seed in two configurations shows a difference that is in the code alone.
        has_repeated_seed = len({(run.seed, run.configuration) for run in seeded_runs}) > len(
            {run.seed for run in seeded_runs}
        )
        if has_repeated_seed or not members[0].entry.has_known_hyperparameters:
            groups += _group_by_key(members, lambda run: run.configuration)
        else:
            groups.append(members)
    return groups


def _name_groups(groups: Sequence[Sequence[_Run]]) -> list[str]:
    """Name each group by the first that is unique: its runs' shared name, hyperparameters or directory."""
    names = [_get_shared_name(members) for members in groups]
    specs = [members[0].entry.agents[0].spec for members in groups]
    algorithm_counts = Counter(spec.algorithm for spec in specs)
    for index, spec in enumerate(specs):
        # RL Zoo's "PPO Pendulum 1" becomes "PPO", which a ranking can match in other environments.
        match = re.fullmatch(rf"{re.escape(spec.algorithm)} (\S+)( \d+)?", names[index])
        is_renamed = any(run.entry.name == names[index] != run.default_name for run in groups[index])
        is_distinctive = len(groups) > 1 and algorithm_counts[spec.algorithm] == 1
        if match and f"{match[1]}-v" in spec.env.id and is_distinctive and not is_renamed:
            names[index] = spec.algorithm
    for indices in _group_by_key(range(len(groups)), names.__getitem__):
        if len(indices) > 1 or not names[indices[0]]:
            # A group without a shared name is told apart from all others.
            peers = indices if len(indices) > 1 else range(len(groups))
            descriptions = dict(zip(peers, _describe_differences([groups[i] for i in peers]), strict=True))
            for index in indices:
                names[index] = descriptions[index]
    unique_names: list[str] = []
    for name in names:
        unique_names.append(make_unique_name(name, unique_names) if name in unique_names else name)
    return unique_names


def _get_shared_name(members: Sequence[_Run]) -> str:
    if len(members) == 1 and members[0].entry.name != members[0].default_name:
        return members[0].entry.name
    # A lone run's number may equal its seed by chance, as that of RL Zoo's "PPO Boat 2" does.
    names = {
        "/".join(get_configuration_path(run.default_name, run.entry.seed if len(members) > 1 else None))
        for run in members
    }
    if len(names) > 1:
        # RL Zoo's experiment numbers, as in "DQN Seaquest 1".
        names = {re.sub(r" \d+$", "", run.default_name) for run in members}
    return names.pop() if len(names) == 1 else ""


def _describe_differences(groups: Sequence[Sequence[_Run]]) -> list[str]:
    """Describe each group by the fewest hyperparameters that tell it apart, and else by its directory."""
    first_runs = [members[0].entry for members in groups]
    if len(groups) == 1:
        return [first_runs[0].agents[0].spec.algorithm or first_runs[0].name]

    def describe_runs(keys: Sequence[str]) -> list[str]:
        return [
            ", ".join(_format_setting(key, run.hyperparameters) for key in keys if key in run.hyperparameters)
            for run in first_runs
        ]

    keys: list[str] = []
    candidate_keys = list_differing_keys(first_runs)
    while candidate_keys and len(keys) < MAX_NAME_KEYS and len({*describe_runs(keys)}) < len(groups):
        keys.append(max(candidate_keys, key=lambda key: len({*describe_runs([*keys, key])})))
        candidate_keys.remove(keys[-1])
    descriptions = describe_runs(keys)
    if all(descriptions) and len({*descriptions}) == len(groups):
        return descriptions
    paths = ["/".join(members[0].configuration) or members[0].entry.name for members in groups]
    return shorten_paths(paths) if len({*paths}) == len(groups) else [run.name for run in first_runs]


def _format_setting(key: str, hyperparameters: Hyperparameters) -> str:
    text = format_hyperparameter(hyperparameters[key])
    if len(text) > MAX_NAME_VALUE_LENGTH:
        text = f"{text[: MAX_NAME_VALUE_LENGTH - 1]}…"
    return text if key == "algorithm" else f"{key.rpartition('.')[2]}={text}"


def _get_shared_values(runs: Sequence[RunEntry], keys: Sequence[str]) -> Hyperparameters:
    """Return those of `keys` that have one value in all of `runs`."""
    first_values = runs[0].hyperparameters
    return {
        key: first_values[key]
        for key in keys
        if all(key in run.hyperparameters and run.hyperparameters[key] == first_values[key] for run in runs)
    }
