"""The time axis of the reward chart, on which episodes are concatenated."""

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.selection import StepKey
from rlvisitor.analysis.core.steps import StepTable


class Timeline:
    """A window on a step table's filtered episodes. A tick is an index into their concatenated steps.

    Args:
        table: The step table.
        episode_mask: The episodes of `table` to include.
        window: The first and last visible step. If None or invalid, the window spans all ticks.
    """

    def __init__(
        self, table: StepTable, episode_mask: Mask, window: tuple[StepKey, StepKey] | None = None
    ) -> None:
        self.table = table
        self.episode_indices = np.flatnonzero(episode_mask)
        """Indices into `table.episodes`."""
        self.starts = np.concatenate([[0], np.cumsum(table.lengths[episode_mask])])
        """The first tick of each episode, followed by the total tick count."""
        self._row_mask = None if episode_mask.all() else table.repeat_per_row(episode_mask)
        first_tick, last_tick = map(self._find_tick, window) if window else (None, None)
        if first_tick is None or last_tick is None or first_tick >= last_tick:
            first_tick, last_tick = 0, int(self.starts[-1]) - 1
        self.first_tick: int = first_tick
        self.last_tick: int = last_tick

    def slice_window(self, row_values: Array) -> Array:
        """Return the values in the window, given one value per row of the table."""
        tick_values = row_values if self._row_mask is None else row_values[self._row_mask]
        return tick_values[self.first_tick : self.last_tick + 1]

    def get_episode_positions(self, ticks: Array) -> Array:
        """Return for each tick the position of its episode in `episode_indices`."""
        return np.searchsorted(self.starts, ticks, side="right") - 1

    def get_row(self, tick: int) -> int:
        position = self.get_episode_positions(np.array(tick))
        return int(self.table.starts[self.episode_indices[position]] + tick - self.starts[position])

    def get_initial_tick(self, highlighted: Mask | None) -> int:
        """Return the cursor's initial tick.

        That is the window's first `highlighted` row, or else the first tick of its last, most trained agent.
        """
        if highlighted is not None and (is_highlighted := self.slice_window(highlighted)).any():
            return self.first_tick + int(is_highlighted.argmax())
        agent_ids = [self.table.episodes[index].agent.id for index in self.episode_indices]
        last_agent_id = agent_ids[int(self.get_episode_positions(np.array(self.last_tick)))]
        return max(self.first_tick, int(self.starts[agent_ids.index(last_agent_id)]))

    def _find_tick(self, step: StepKey) -> int | None:
        row = self.table.find_row(*step)
        episode_index = self.table.episode_index_by_id.get(step[0], -1)
        positions = np.flatnonzero(self.episode_indices == episode_index)
        if row is None or not len(positions):
            return None
        return int(self.starts[positions[0]] + row - self.table.starts[episode_index])
