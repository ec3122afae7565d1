"""A run's logged scalars, including the training curve that workspace formats 1 and 2 kept instead."""

import numpy as np

from rlvisitor.analysis.core.run_log import EVALUATIONS_FILE, MONITOR_FILE, TrainingCurve
from rlvisitor.analysis.core.runs import RunEntry
from rlvisitor.analysis.core.scalar_series import ScalarSeries
from rlvisitor.analysis.logs.sb3_files import EVALUATION_RETURN, MONITOR_RETURN
from rlvisitor.cache.repositories.run_scalars import RunScalarRepository
from rlvisitor.cache.store import Store

_NAMES_BY_CURVE_SOURCE = {EVALUATIONS_FILE: EVALUATION_RETURN, MONITOR_FILE: MONITOR_RETURN}


def list_logged_names(store: Store, run: RunEntry) -> set[str]:
    """Return the names for which `read_logged_series` has a series."""
    return {*RunScalarRepository(store).list_names(run.id), *_get_curves(run)}


def read_logged_series(store: Store, run: RunEntry, name: str) -> ScalarSeries | None:
    """Return the scalar `name` of `run`, or None if it has none."""
    series = RunScalarRepository(store).read_series(run.id, name)
    if series is None and (curve := _get_curves(run).get(name)):
        return ScalarSeries(np.array(curve.steps, np.int64), np.array(curve.returns, np.float64))
    return series


def _get_curves(run: RunEntry) -> dict[str, TrainingCurve]:
    """Return the latest `AgentSpec.curve` of each source, by the name of the scalar that it summarises."""
    curves = (agent.spec.curve for agent in run.agents)
    return {_NAMES_BY_CURVE_SOURCE.get(curve.source, curve.source): curve for curve in curves if curve}
