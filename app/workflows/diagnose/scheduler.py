"""The division of the slots' time among concurrent experiments."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rlvisitor.app.workflows.diagnose.slots import Slot

Task = Callable[[Slot], None]


class DiagnosisStoppedError(Exception):
    """The diagnosis was cancelled or has failed, so the experiment's thread must end."""


@dataclass
class TimeShare:
    """One experiment's claim on the slots."""

    weight: float
    used_seconds: float = 0
    running_count: int = 0


@dataclass(eq=False)
class _Request:
    share: TimeShare
    tasks: Iterator[Task] | None
    """None once it is exhausted."""
    is_urgent: bool
    running_count: int = 0
    error: BaseException | None = None


class TaskScheduler:
    """A weighted fair queue. An idle slot serves the waiting experiment that has had the least of its share.

    So the time that a finished or undemanding experiment does not use goes to the others.
    """

    def __init__(self, slots: Sequence[Slot]) -> None:
        self.slot_count = len(slots)
        self._changed = threading.Condition()
        self._requests: list[_Request] = []
        self._is_stopped = False
        for slot in slots:
            threading.Thread(target=self._serve_slot, args=(slot,), daemon=True).start()

    def run_tasks(self, share: TimeShare, tasks: Iterator[Task], is_urgent: bool = False) -> None:
        """Run `tasks` and wait for them. The next one is taken from the iterator only when a slot is idle.

        Args:
            is_urgent: Whether they precede the tasks of other experiments, whatever their shares.

        Raises:
            DiagnosisStoppedError: After `stop`. An exception of a task or of `tasks` is raised too.
        """
        request = _Request(share, tasks, is_urgent)
        with self._changed:
            self._requests.append(request)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._is_stopped or not (request.tasks or request.running_count))
            self._requests.remove(request)
            if self._is_stopped:
                raise DiagnosisStoppedError
        if request.error:
            raise request.error

    def stop(self) -> None:
        """Start no further task, and make every pending and later `run_tasks` raise."""
        with self._changed:
            self._is_stopped = True
            self._changed.notify_all()

    def _serve_slot(self, slot: Slot) -> None:
        while claimed := self._claim_task():
            request, task = claimed
            start_time = time.monotonic()
            error: BaseException | None = None
            try:
                task(slot)
            except (Exception, SystemExit) as task_error:
                error = task_error
            with self._changed:
                request.share.used_seconds += time.monotonic() - start_time
                request.share.running_count -= 1
                request.running_count -= 1
                if error:
                    request.tasks, request.error = None, request.error or error
                self._changed.notify_all()

    def _claim_task(self) -> tuple[_Request, Task] | None:
        with self._changed:
            while not self._is_stopped:
                if not (requests := [request for request in self._requests if request.tasks]):
                    self._changed.wait()
                    continue
                request = min(requests, key=_get_priority)
                try:
                    task = next(request.tasks, None) if request.tasks else None
                except Exception as error:
                    task, request.error = None, request.error or error
                if task:
                    request.running_count += 1
                    request.share.running_count += 1
                    return request, task
                request.tasks = None
                self._changed.notify_all()
        return None


def _get_priority(request: _Request) -> tuple[bool, float]:
    """A running task is charged a nominal time, so that one experiment does not take every slot at once."""
    share = request.share
    return not request.is_urgent, (share.used_seconds + 0.1 * share.running_count) / share.weight
