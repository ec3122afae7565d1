"""Conversion of SIGINT, SIGTERM and SIGHUP to exceptions, so that a command cleans up before it exits.

A library can discard the exception that a signal handler raises inside it. NumPy does, whenever the handler
runs within its check for ctypes types, and so does any bare `except`. The signal is then sent again.
"""

import _thread
import signal
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = tuple(
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
)
RESEND_SECONDS = 0.01


class _SignalError(BaseException):
    """The exception of a stop signal, which resends the signal if a library discards it."""

    signal_number: int
    handler: _StopSignalHandler

    def __del__(self) -> None:
        # A traceback starts at the frame that caught it. Training catches Ctrl-C to keep its best result.
        module = self.__traceback__.tb_frame.f_globals.get("__name__", "") if self.__traceback__ else ""
        is_handled = module.startswith("rlvisitor.") and module != __name__
        if not is_handled and signal.getsignal(self.signal_number) is self.handler:
            # Resend from a timer, since an exception that is raised in a finalizer is discarded too.
            threading.Timer(RESEND_SECONDS, _signal_main_thread, [self.signal_number]).start()


class _Interrupted(_SignalError, KeyboardInterrupt):
    """SIGINT."""


class _Terminated(_SignalError, SystemExit):
    """SIGTERM or SIGHUP."""


class _StopSignalHandler:
    def __init__(self) -> None:
        self._terminations: weakref.WeakSet[_SignalError] = weakref.WeakSet()

    def __call__(self, signal_number: int, _frame: FrameType | None) -> None:
        # `timeout` sends SIGTERM twice, and the second must not abort the cleanup after the first.
        if signal_number == signal.SIGINT or not self._terminations:
            # A local variable would let the traceback keep the exception alive.
            raise self._create_error(signal_number)

    def _create_error(self, signal_number: int) -> _SignalError:
        error = _Interrupted() if signal_number == signal.SIGINT else _Terminated(128 + signal_number)
        error.signal_number, error.handler = signal_number, self
        if isinstance(error, _Terminated):
            self._terminations.add(error)
        return error


def _signal_main_thread(signal_number: int) -> None:
    if hasattr(signal, "pthread_kill"):
        # Unlike `interrupt_main`, this ends a blocking system call.
        signal.pthread_kill(threading.main_thread().ident or 0, signal_number)
    else:
        _thread.interrupt_main(signal.Signals(signal_number))


@contextmanager
def handle_stop_signals() -> Iterator[None]:
    """Unwind the block on a stop signal, and exit with 128 plus its number."""
    previous_handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    _set_stop_handler(_StopSignalHandler())
    try:
        yield
    except BaseException as error:
        # Interrupted code can fail in its cleanup, as `zipfile` does. That error is not the cause.
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, _SignalError):
            cause = cause.__context__
        if cause is None:
            raise
        raise SystemExit(128 + cause.signal_number) from cause
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def raise_keyboard_interrupt_on_stop() -> None:
    """Make every stop signal raise `KeyboardInterrupt`, for a library main loop that catches it."""
    _set_stop_handler(signal.default_int_handler)


def _set_stop_handler(handler: Callable[[int, FrameType | None], object]) -> None:
    for number in STOP_SIGNALS:
        # `nohup` ignores SIGHUP, and a shell ignores SIGINT for its background commands.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)
