"""A change to one setting of the evaluation protocol that is no environment argument."""

import hashlib
from typing import Literal

from pydantic import Field

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.specs import EnvConfig, WrapperConfig

STICKY_ACTION_WRAPPER = "StickyAction"


class SettingChange(FrozenModel):
    """The difference between an agent's own pipeline and that of a condition."""

    kind: Literal["wrapper-argument", "wrapper-removal", "sticky-actions", "version", "statistics"]
    name: str = Field(max_length=200)
    """The parameter, or the class of a removed wrapper."""
    value: bool | int | float | str
    """The parameter's value, the environment's id, or the origin of `statistics`."""
    wrapper_index: int = Field(0, ge=0)
    """The index in `EnvConfig.wrappers` of the wrapper that is changed or removed."""
    wrapper_label: str = ""
    """That wrapper's name, which is unique within the config."""
    statistics: str = Field("", repr=False)
    """A serialised `Normaliser`, so that a replay needs no other agent. Empty for no normalisation."""

    @property
    def text(self) -> str:
        """The part of a condition's name, which differs from that of any environment argument."""
        match self.kind:
            case "wrapper-argument" | "sticky-actions":
                return f"{self.wrapper_label}.{self.name}={self.value!r}"
            case "wrapper-removal":
                return f"without {self.wrapper_label}"
            case "version":
                return f"version {self.value}"
        if not self.statistics:
            return "without normalisation"
        return f"{self.value} statistics #{hashlib.sha256(self.statistics.encode()).hexdigest()[:6]}"

    def apply_to(self, config: EnvConfig) -> EnvConfig:
        """Return the changed `config`, which does not include the statistics.

        Raises:
            VisitorError: If `config` has no wrapper at `wrapper_index`.
        """
        if self.kind == "statistics":
            return config
        if self.kind == "version":
            return config.model_copy(update={"id": str(self.value)})
        wrappers = [*config.wrappers]
        if self.kind == "sticky-actions":
            wrappers.append(WrapperConfig(path=STICKY_ACTION_WRAPPER, arguments={self.name: self.value}))
        elif self.wrapper_index >= len(wrappers):
            raise VisitorError(
                f"{config.id} has no wrapper {self.wrapper_label} at index {self.wrapper_index}."
            )
        elif self.kind == "wrapper-removal":
            del wrappers[self.wrapper_index]
        else:
            wrapper = wrappers[self.wrapper_index]
            arguments = wrapper.arguments | {self.name: self.value}
            wrappers[self.wrapper_index] = WrapperConfig(path=wrapper.path, arguments=arguments)
        return config.model_copy(update={"wrappers": tuple(wrappers)})
