"""The changes to one setting of an agent's protocol, ordered by how likely each is to matter."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from rlvisitor.analysis.core.conditions import ACTION_SELECTION_NAMES, format_argument
from rlvisitor.analysis.core.log_comparison import DETERMINISTIC_ALGORITHMS
from rlvisitor.analysis.core.perturbation import NO_PERTURBATION, Perturbation
from rlvisitor.analysis.core.setting_change import STICKY_ACTION_WRAPPER, SettingChange
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.analysis.diagnosis.comparability import REWARD_ARGUMENT_PATTERN
from rlvisitor.analysis.diagnosis.experiments.protocol.candidates import (
    ACTION_REPEAT_PATTERN,
    ACTION_SELECTION,
    ESTIMATED_STATISTICS,
    NORMALISER,
    TIME_LIMIT,
    VERSION,
    Candidate,
    Priority,
)
from rlvisitor.analysis.diagnosis.experiments.protocol.parameter_values import (
    IGNORED_PATTERN,
    LIGHT_STICKY_PROBABILITY,
    NOOP_PATTERN,
    STANDARD_FRAME_SKIP,
    STICKY_PATTERN,
    list_values,
)
from rlvisitor.analysis.diagnosis.experiments.trial import Variant

if TYPE_CHECKING:
    from rlvisitor.analysis.envs.setting_inspection import ProtocolSettings

STICKY_PARAMETER = "repeat_action_probability"
ON_POLICY_ALGORITHMS = ("A2C", "PPO", "TRPO", "RecurrentPPO", "MaskablePPO")
# Removing one of these changes the observation space.
_RESHAPING_WRAPPER_PATTERN = re.compile(r"Atari(Wrapper|Preprocessing)|FrameStack|Gray[sS]cale|TimeFeature")


@dataclass(frozen=True)
class CandidateBuilder:
    """Lists the candidates of one agent in the condition `baseline`."""

    spec: AgentSpec
    baseline: Variant
    settings: ProtocolSettings
    statistics: Mapping[str, str]
    """Alternatives to the agent's normaliser by their origin, as in `SettingChange.statistics`."""
    has_log_gap: bool | None
    """Whether the baseline's return is below the logged one. None without logs."""
    reaches_time_limit: bool

    def list_candidates(self) -> list[Candidate]:
        """Return each distinct change, by priority."""
        candidates = [
            *self._iter_action_selections(),
            *self._iter_normalisers(),
            *self._iter_wrapper_arguments(),
            *self._iter_restored_arguments(),
            *self._iter_versions(),
            *self._iter_time_limits(),
            *self._iter_atari_frame_skips(),
            *self._iter_sticky_actions(),
            *self._iter_varied_arguments(),
            *self._iter_wrapper_removals(),
        ]
        candidates_by_variant: dict[Variant, Candidate] = {}
        for candidate in sorted(candidates, key=lambda candidate: candidate.priority):
            candidates_by_variant.setdefault(candidate.variant, candidate)
        return [*candidates_by_variant.values()]

    @property
    def _env_args(self) -> dict[str, Any]:
        """The baseline's arguments, including those left at their defaults."""
        return {**self.settings.env_defaults, **self.baseline.condition.env_args}

    @property
    def _wrapper_values(self) -> list[tuple[str, Any]]:
        return [
            (name, value)
            for parameters in self.settings.wrapper_parameters.values()
            for name, (value, _) in parameters.items()
        ]

    @property
    def _skips_frames_twice(self) -> bool:
        """Whether both Atari's emulator and a wrapper repeat each action."""
        return self.spec.atari and self._has_skip_wrapper and self._env_args.get("frameskip", 1) != 1

    @property
    def _has_skip_wrapper(self) -> bool:
        return any(ACTION_REPEAT_PATTERN.search(name) and value != 1 for name, value in self._wrapper_values)

    def _iter_action_selections(self) -> Iterator[Candidate]:
        greedy = self.baseline.condition.greedy
        if greedy is not None and self.spec.algorithm not in DETERMINISTIC_ALGORITHMS:
            yield Candidate(
                ACTION_SELECTION,
                f"{ACTION_SELECTION_NAMES[not greedy]} actions",
                self.baseline.with_settings(greedy=not greedy),
                greedy,
                not greedy,
                Priority.LIKELY,
                is_harmless=self.spec.algorithm in ON_POLICY_ALGORITHMS and bool(self.spec.training_step),
            )

    def _iter_normalisers(self) -> Iterator[Candidate]:
        for origin, statistics in self.statistics.items():
            setting = SettingChange(kind="statistics", name=NORMALISER, value=origin, statistics=statistics)
            candidate = self._change_setting(setting, "as loaded", Priority.LIKELY)
            if origin == ESTIMATED_STATISTICS:
                yield replace(
                    candidate, label="an estimated normaliser", is_speculative=True, priority=Priority.COMMON
                )
            else:
                yield replace(candidate, label=f"the statistics of {origin}") if statistics else candidate

    def _iter_wrapper_arguments(self) -> Iterator[Candidate]:
        for index, parameters in self.settings.wrapper_parameters.items():
            for name, (old_value, default) in parameters.items():
                for value, priority in list_values(name, old_value, default).items():
                    if self._skips_frames_twice and ACTION_REPEAT_PATTERN.search(name) and value == 1:
                        priority = Priority.LIKELY
                    setting = SettingChange(
                        kind="wrapper-argument",
                        name=name,
                        value=value,
                        wrapper_index=index,
                        wrapper_label=self._get_wrapper_label(index),
                    )
                    candidate = self._change_setting(setting, old_value, priority)
                    yield replace(candidate, is_speculative=name == TIME_LIMIT)

    def _iter_wrapper_removals(self) -> Iterator[Candidate]:
        for index, parameters in self.settings.wrapper_parameters.items():
            label = self._get_wrapper_label(index)
            if not _RESHAPING_WRAPPER_PATTERN.match(label):
                setting = SettingChange(
                    kind="wrapper-removal",
                    name=TIME_LIMIT if TIME_LIMIT in parameters else label.partition("#")[0],
                    value="removed",
                    wrapper_index=index,
                    wrapper_label=label,
                )
                candidate = self._change_setting(setting, "applied", Priority.UNLIKELY)
                yield replace(candidate, is_harmless=False)

    def _iter_restored_arguments(self) -> Iterator[Candidate]:
        """Yield the logged and the default value of each environment argument that has another."""
        defaults, logged = self.settings.env_defaults, self.spec.logged
        logged_args = {} if logged is None or logged.env_args is None else defaults | logged.env_args
        for arguments in (logged_args, defaults):
            for name, value in arguments.items():
                is_ignored = name == "render_mode" or (arguments is defaults and IGNORED_PATTERN.search(name))
                if name in self._env_args and self._env_args[name] != value and not is_ignored:
                    yield self._change_argument(name, value, Priority.LIKELY)
        for name in logged_args.keys() - self._env_args.keys() - {"render_mode"}:
            yield self._change_argument(name, logged_args[name], Priority.LIKELY)

    def _iter_varied_arguments(self) -> Iterator[Candidate]:
        """Yield other values of bool arguments unless the logs agree, and of numbers if they do not."""
        if self.has_log_gap is False or self.spec.atari:
            return
        for name, old_value in self._env_args.items():
            if name == TIME_LIMIT or REWARD_ARGUMENT_PATTERN.search(name):
                continue
            if isinstance(old_value, bool) or self.has_log_gap:
                for value, priority in list_values(name, old_value, None).items():
                    candidate = self._change_argument(name, value, max(priority, Priority.NEIGHBOUR))
                    yield replace(candidate, is_speculative=True)

    def _iter_versions(self) -> Iterator[Candidate]:
        for version in self.settings.versions if self._skips_frames_twice or not self.spec.atari else ():
            setting = SettingChange(kind="version", name=VERSION, value=version.id)
            has_other_limit = (
                TIME_LIMIT not in self.baseline.condition.env_args
                and version.step_limit != self._env_args[TIME_LIMIT]
            )
            yield replace(
                self._change_setting(
                    setting, self.spec.env.id, Priority.LIKELY if self.spec.atari else Priority.COMMON
                ),
                is_harmless=version.is_equivalent and not has_other_limit,
                changes_time_limit=has_other_limit,
            )

    def _iter_time_limits(self) -> Iterator[Candidate]:
        if self.reaches_time_limit and isinstance(step_limit := self._env_args[TIME_LIMIT], int):
            for factor, priority in ((2, Priority.COMMON), (4, Priority.UNLIKELY))[
                : 1 + bool(self.has_log_gap)
            ]:
                yield replace(
                    self._change_argument(TIME_LIMIT, factor * step_limit, priority), is_speculative=True
                )

    def _iter_atari_frame_skips(self) -> Iterator[Candidate]:
        if self._skips_frames_twice:
            yield self._change_argument("frameskip", 1, Priority.COMMON)
        elif self.spec.atari and not self._has_skip_wrapper:
            for value in (STANDARD_FRAME_SKIP, 1):
                if value != self._env_args.get("frameskip"):
                    yield self._change_argument("frameskip", value, Priority.COMMON)

    def _iter_sticky_actions(self) -> Iterator[Candidate]:
        """Remove the emulator's sticky actions, or add light ones if no wrapper has a parameter for them."""
        if self.spec.atari and self._env_args.get(STICKY_PARAMETER):
            yield self._change_argument(STICKY_PARAMETER, 0.0, Priority.COMMON)
        elif self.spec.uses_action_masks or any(
            STICKY_PATTERN.search(name) for name, _ in self._wrapper_values
        ):
            return
        elif self.spec.atari:
            yield self._change_argument(STICKY_PARAMETER, LIGHT_STICKY_PROBABILITY, Priority.COMMON)
        else:
            setting = SettingChange(
                kind="sticky-actions",
                name=STICKY_PARAMETER,
                value=LIGHT_STICKY_PROBABILITY,
                wrapper_label=STICKY_ACTION_WRAPPER,
            )
            yield replace(self._change_setting(setting, 0, Priority.COMMON), is_speculative=True)

    def _change_setting(self, setting: SettingChange, old_value: Any, priority: Priority) -> Candidate:
        perturbation = Perturbation(name=NO_PERTURBATION, strength=0, setting=setting)
        variant = self.baseline.with_settings(perturbation=perturbation)
        return _create_candidate(setting.name, setting.text, variant, old_value, setting.value, priority)

    def _change_argument(self, name: str, value: Any, priority: Priority) -> Candidate:
        variant = self.baseline.with_settings(env_args={**self.baseline.condition.env_args, name: value})
        label = f"{name}={format_argument(name, value)}"
        return _create_candidate(name, label, variant, self._env_args.get(name), value, priority)

    def _get_wrapper_label(self, index: int) -> str:
        names = [re.split(r"[.:]", wrapper.path)[-1] for wrapper in self.spec.env.wrappers]
        return f"{names[index]}#{index + 1}" if Counter(names)[names[index]] > 1 else names[index]


def _create_candidate(
    name: str, label: str, variant: Variant, old_value: Any, value: Any, priority: Priority
) -> Candidate:
    is_light_sticky = bool(
        STICKY_PATTERN.search(name) and isinstance(value, float) and value <= LIGHT_STICKY_PROBABILITY
    )
    return Candidate(
        name,
        label,
        variant,
        old_value,
        value,
        priority,
        is_harmless=is_light_sticky or NOOP_PATTERN.search(name) is not None,
        changes_time_limit=name == TIME_LIMIT,
    )
