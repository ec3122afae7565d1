"""An output format of Stable-Baselines3's logger that stores its scalars in a workspace."""

import atexit
import time
import uuid
import warnings
import weakref
from array import array
from collections import defaultdict
from numbers import Real
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import KVWriter, Logger

from rlvisitor.analysis.core.errors import format_error
from rlvisitor.analysis.core.scalar_series import ScalarSeries
from rlvisitor.analysis.logs.merging import Segment
from rlvisitor.cache.repositories.run_scalars import RunScalarRepository, SourceMetadata
from rlvisitor.cache.store import Store

SOURCE_NAME = "VisitorCallback"
FLUSH_INTERVAL_SECONDS = 3.0
# A flush rewrites the current source. Starting another at this size bounds its cost, and the memory.
MAX_POINTS_PER_SOURCE = 100_000


class ScalarWriter(KVWriter):
    """Stores what the logger of `model` dumps during the current call of `learn`, as scalars of `run_id`."""

    def __init__(self, store: Store, run_id: str, model: BaseAlgorithm) -> None:
        self._repository, self._run_id = RunScalarRepository(store), run_id
        self._model, self._learn_start_time = weakref.ref(model), model.start_time
        self._logger: Logger | None = None
        self._next_flush_time = 0.0
        self._has_warned = False
        self._start_source()
        self.update()
        # SB3 calls no hook after an exception or Ctrl-C.
        atexit.register(self.flush)

    def update(self) -> None:
        """Join the model's logger if `set_logger` has replaced it, and flush if that is due."""
        if (model := self._model()) and model.logger is not self._logger:
            self._leave_logger()
            self._logger = model.logger
            for writer in self._logger.output_formats:
                if isinstance(writer, ScalarWriter) and not writer._is_writing_for(model):
                    writer.close()
            self._logger.output_formats = [*self._logger.output_formats, self]
        if self._has_new_points and time.monotonic() >= self._next_flush_time:
            self.flush()

    def write(
        self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0
    ) -> None:
        """Buffer the scalars among `key_values`, including those that are excluded from other formats."""
        if (model := self._model()) is None or not self._is_writing_for(model):
            self.close()
            return
        for key, raw_value in key_values.items():
            if (value := _convert_to_float(raw_value)) is not None:
                # 0 is the default of `Logger.dump`.
                self._steps[str(key)].append(int(step or model.num_timesteps))
                self._values[str(key)].append(value)
                self._has_new_points = True

    def flush(self) -> None:
        """Store the buffered points. After a failure they stay buffered, and only the first one warns."""
        if not self._has_new_points:
            return
        self._next_flush_time = time.monotonic() + FLUSH_INTERVAL_SECONDS
        series = {
            name: ScalarSeries(np.array(steps, np.int64), np.array(self._values[name], np.float64))
            for name, steps in self._steps.items()
        }
        segment = Segment(
            kind=SOURCE_NAME, directory_name=SOURCE_NAME, start_time=self._start_time, end_time=time.time()
        )
        try:
            self._repository.add_series(
                self._run_id, self._source_key, series, SourceMetadata(segment=segment)
            )
        except Exception as error:
            if not self._has_warned:
                self._has_warned = True
                warnings.warn(
                    f"The logged scalars were not stored; training continues: {format_error(error)}",
                    stacklevel=2,
                )
            return
        self._has_new_points = False
        if sum(map(len, self._steps.values())) >= MAX_POINTS_PER_SOURCE:
            self._start_source()

    def close(self) -> None:
        """Flush, and leave the logger."""
        self.flush()
        self._leave_logger()
        atexit.unregister(self.flush)

    def _is_writing_for(self, model: BaseAlgorithm) -> bool:
        """Return whether `model` is in the call of `learn` that created this writer."""
        return self._model() is model and model.start_time == self._learn_start_time

    def _leave_logger(self) -> None:
        # The list is replaced, since the logger may be iterating over it, or share it with another.
        if logger := self._logger:
            logger.output_formats = [writer for writer in logger.output_formats if writer is not self]
        self._logger = None

    def _start_source(self) -> None:
        self._source_key, self._start_time = f"{SOURCE_NAME} {uuid.uuid4().hex}", time.time()
        self._steps: dict[str, array[int]] = defaultdict(lambda: array("q"))
        self._values: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._has_new_points = False


def _convert_to_float(value: object) -> float | None:
    """Return a number, or an array or tensor of one element, as a float. Return None for anything else."""
    if isinstance(value, torch.Tensor) and value.numel() == 1:
        value = value.detach().item()
    elif isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    return float(value) if isinstance(value, Real) else None
