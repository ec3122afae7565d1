"""A loky context for processes that call `exit_with_parent`. It imports loky, so import it lazily."""

import threading
from concurrent.futures import Future
from multiprocessing.connection import wait

from loky.backend.context import LokyContext
from loky.backend.process import LokyProcess


class ChildLokyProcess(LokyProcess):  # type: ignore[misc]
    """A process that is started by a dedicated thread, which runs until the process exits.

    Linux sends the parent-death signal when the thread that started a process ends, and a request's thread
    may end long before the server.
    """

    def start(self) -> None:
        start_future: Future[None] = Future()
        threading.Thread(target=self._start_and_wait, args=(start_future,), daemon=True).start()
        try:
            start_future.result()
        except BaseException:
            # After Ctrl-C no pool tracks this process, and the interpreter would wait for it at exit.
            if start_future.exception() is None:
                self.terminate()
            raise

    def _start_and_wait(self, start_future: Future[None]) -> None:
        try:
            super().start()
        except Exception as error:
            start_future.set_exception(error)
        else:
            start_future.set_result(None)
            wait([self.sentinel])


class ChildContext(LokyContext):  # type: ignore[misc]
    Process = ChildLokyProcess
