"""What an SB3 checkpoint itself holds about its run's logs."""

from contextlib import suppress

import numpy as np

from rlvisitor.analysis.agents.sb3.archive import CheckpointArchive
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.run_log import EPISODE_BUFFER_SOURCE, LoggedReturn
from rlvisitor.analysis.logs.logged_returns import summarise_episode_returns


def read_episode_buffer(archive: CheckpointArchive) -> LoggedReturn | None:
    """Return the mean of the last training episodes in `ep_info_buffer`, or None if it has too few."""
    with suppress(AttributeError, EOFError, LookupError, TypeError, ValueError, VisitorError):
        returns = np.array([float(info["r"]) for info in archive.get("ep_info_buffer")])
        return summarise_episode_returns(EPISODE_BUFFER_SOURCE, returns)
    return None
