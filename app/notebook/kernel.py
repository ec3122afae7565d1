"""Access to IPython, which is not a dependency."""

import sys
from typing import Any


def find_kernel_shell() -> Any:
    """Return the IPython shell of this process if it is a Jupyter kernel's, or else None."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    return shell if hasattr(shell, "kernel") else None
