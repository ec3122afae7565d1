"""Access to the progress that a training, a distillation or a study logs for the Trees page."""

from pydantic import BaseModel

from rlvisitor.cache.repositories.training_progress import TrainingLog
from rlvisitor.cache.store import Store


def load_progress[Result: BaseModel](
    store: Store, options: BaseModel, result_type: type[Result]
) -> Result | None:
    """Return the latest result of the run with `options`, or None if it has logged none."""
    return TrainingLog(store, options).read(result_type)


def reset_progress(store: Store, options: BaseModel) -> None:
    """Delete the result and any stop request of the run with `options`, so that it can run again."""
    TrainingLog(store, options).reset()
