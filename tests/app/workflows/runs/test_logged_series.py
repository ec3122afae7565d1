"""The curve in an old agent's spec is a logged series until the run's logs are imported."""

import numpy as np

from rlvisitor.analysis.core.run_log import TrainingCurve
from rlvisitor.analysis.core.scalar_series import ScalarSeries
from rlvisitor.app.workflows.runs.groups import list_runs
from rlvisitor.app.workflows.runs.logged_series import list_logged_names, read_logged_series
from rlvisitor.cache.repositories.run_scalars import RunScalarRepository
from tests.support.event_files import list_points
from tests.support.step_tables import make_agent_spec


def test_stored_curve_is_replaced_by_imported_logs(workspace):
    store, name = workspace.store, "eval/mean_reward"
    curve = TrainingCurve(source="evaluations.npz", steps=(5, 9), returns=(1, 2))
    store.add_agent(make_agent_spec("old", curve=curve), {})
    [run] = list_runs(store, store.load_catalog().get_environment())
    assert list_logged_names(store, run) == {name}
    assert list_points(read_logged_series(store, run, name)) == [(5, 1), (9, 2)]
    RunScalarRepository(store).add_series(
        run.id, "file", {name: ScalarSeries(np.array([3]), np.array([4.0]))}
    )
    assert list_points(read_logged_series(store, run, name)) == [(3, 4)]
