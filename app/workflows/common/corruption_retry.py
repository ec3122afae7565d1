"""Retrying a multi-episode operation without the episode files that prove to be corrupt."""

import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from rlvisitor.analysis.core.errors import DamageWarning, VisitorError
from rlvisitor.cache.store import Store


def retry_without_corrupt_files[Method: Callable[..., Any]](method: Method) -> Method:
    """Decorate a `Workspace` method to run once more if it finds a corrupt episode file.

    Verifying every file in advance would read gigabytes, so they are verified only before the retry. Each
    of the catalog's load errors is reported as a `DamageWarning`.
    """

    @wraps(method)
    def call_with_retry(workspace: Any, /, *args: Any, **kwargs: Any) -> Any:
        store: Store = workspace.store
        initial_paths = store.corruption_log.list_corrupt_files().keys()

        def has_new_corrupt_episode() -> bool:
            new_paths = store.corruption_log.list_corrupt_files().keys() - initial_paths
            return any(path.suffix == ".zip" for path in new_paths)

        try:
            try:
                result = method(workspace, *args, **kwargs)
                # If `method` caught the error itself, its result may be incomplete.
                if not has_new_corrupt_episode():
                    return result
            except VisitorError:
                if not has_new_corrupt_episode():
                    raise
            store.verify_episodes()
            return method(workspace, *args, **kwargs)
        finally:
            # Also warn on failure, because an "unknown agent" error may refer to a corrupt agent.
            for message in store.load_catalog().load_errors:
                warnings.warn(message, DamageWarning, stacklevel=2)

    return cast("Method", call_with_retry)
