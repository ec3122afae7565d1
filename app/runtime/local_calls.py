"""Worker calls that are repeated in this process, because they need an object that cannot be pickled."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, override

from rlvisitor.analysis.core.held_objects import LocalObjectRequired

# An episode seeds the global RNGs, and may borrow the only instance of its environment.
_LOCAL_CALL_LOCK = threading.RLock()


def call_locally[Result](function: Callable[..., Result], *arguments: object) -> Result:
    with _LOCAL_CALL_LOCK:
        return function(*arguments)


class DelegatingPool(Executor):
    """A process pool whose calls run in a thread of this process if they raise `LocalObjectRequired`."""

    def __init__(self, pool: Executor) -> None:
        self._pool = pool
        self._local_executor = ThreadPoolExecutor(1)

    @override
    def submit[Result](self, function: Callable[..., Result], /, *arguments: Any) -> Future[Result]:  # type: ignore[override]
        result: Future[Result] = Future()
        local_call = partial(call_locally, function, *arguments)
        self._pool.submit(function, *arguments).add_done_callback(
            partial(self._forward_result, result, local_call)
        )
        return result

    @override
    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """Stop the local thread. The owner of the process pool shuts that down."""
        self._local_executor.shutdown(wait, cancel_futures=cancel_futures)

    def _forward_result(
        self, result: Future[Any], local_call: Callable[[], Any] | None, done: Future[Any]
    ) -> None:
        if done.cancelled() or result.cancelled():
            result.cancel()
        elif (error := done.exception()) is None:
            result.set_result(done.result())
        elif local_call and isinstance(error, LocalObjectRequired):
            # After `shutdown`, nothing waits for the result.
            with suppress(RuntimeError):
                self._local_executor.submit(local_call).add_done_callback(
                    partial(self._forward_result, result, None)
                )
        else:
            result.set_exception(error)
