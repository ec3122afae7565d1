"""MuJoCo warnings as Python warnings. MuJoCo would print every repeat and log to the working directory."""

import sys
import warnings
from functools import cache


def route_mujoco_warnings() -> None:
    """Install the warning handler, if MuJoCo is imported and has no handler yet."""
    if (mujoco := sys.modules.get("mujoco")) and mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(_warn_once)


@cache
def _warn_once(message: str) -> None:
    """Warn once per `message`. Python's own deduplication resets with the filters, for each environment."""
    try:
        warnings.warn(f"MuJoCo: {message}", stacklevel=2)
    except UserWarning as warning:
        # Under an "error" filter, an exception that propagated into MuJoCo's C code would abort the process.
        warnings.showwarning(warning, UserWarning, __file__, 0)
