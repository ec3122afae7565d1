"""The registry of built-in domains."""

from collections.abc import Callable

from rlvisitor.analysis.outcomes.domain import Domain
from rlvisitor.analysis.outcomes.swm import Swm
from rlvisitor.analysis.outcomes.wildfire import Wildfire

BUILTIN_DOMAINS: dict[str, Callable[[], Domain]] = {"wildfire": Wildfire, "swm": Swm}
