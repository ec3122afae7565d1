"""A Dask cluster client. It sends only built-in types, so the scheduler does not need rlvisitor."""

import pkgutil
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from importlib import metadata
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.progress import Progress

CONNECT_TIMEOUT_SECONDS = 10
# Long enough for a nanny to restart the only worker.
WORKER_TIMEOUT_SECONDS = 30
POLL_SECONDS = 0.5
PENDING_CALLS_PER_THREAD = 2
# A different version of these packages can produce a different episode from the same seed.
SIMULATION_PACKAGES = ("ale-py", "gymnasium", "numpy", "stable-baselines3", "torch")


@contextmanager
def connect_to_cluster(address: str, progress: Progress) -> Iterator[Cluster]:
    """Connect to the scheduler at `address`, wait for a worker, and disconnect after the block."""
    try:
        import distributed
    except ImportError as error:
        raise VisitorError("`scheduler` needs Dask. Run: pip install distributed") from error

    progress(f"Connecting to {address}", 0.0)
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise VisitorError(
            f"Cannot reach a Dask scheduler at {address} ({error}). docs/cluster.md shows how to start one."
        ) from error
    try:
        cluster = Cluster(client, address)
        cluster.count_threads()
        yield cluster
    except distributed.KilledWorker as error:
        raise VisitorError(
            f"{error.allowed_failures + 1} workers died while running one episode, the last at "
            f"{error.last_worker.address}. See its log. Finished episodes were kept."
        ) from error
    finally:
        client.close()


class Cluster:
    """A connection to a Dask scheduler, which verifies the package versions of each worker."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._verified_workers: set[str] = set()

    def count_threads(self) -> int:
        """Return the number of worker threads, after verifying the package versions of new workers.

        Raises:
            VisitorError: If there is no worker within `WORKER_TIMEOUT_SECONDS`.
        """
        deadline = time.monotonic() + WORKER_TIMEOUT_SECONDS
        with self._wrap_connection_errors():
            while not (workers := self._client.nthreads()):
                if time.monotonic() > deadline:
                    raise VisitorError(
                        f"The scheduler at {self._address} has no workers. Start some as in docs/cluster.md."
                    )
                time.sleep(POLL_SECONDS)
            if new_workers := sorted(workers.keys() - self._verified_workers):
                self._verify_versions(new_workers)
        return sum(workers.values())

    def scatter(self, data: object) -> object:
        """Send `data` once, and return a future that can replace it in the arguments of calls."""
        # Submit a task, which the scheduler can rerun. Data from `Client.scatter` is lost with its worker.
        with self._wrap_connection_errors(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(lambda value: value, data, pure=False)

    def map_unordered(self, function_path: str, calls: Iterator[tuple[object, ...]]) -> Iterator[Any]:
        """Yield the result of each call in order of completion.

        At most `PENDING_CALLS_PER_THREAD` calls per worker thread are pending at a time.

        Args:
            function_path: The function, as "module:function".
            calls: The positional arguments of each call.
        """

        # Nested, so that it is pickled by value and the scheduler does not import rlvisitor.
        def call_function(*arguments: object) -> object:
            return pkgutil.resolve_name(function_path)(*arguments)

        completed_futures: SimpleQueue[Any] = SimpleQueue()
        pending_futures: set[Any] = set()
        while True:
            free_slots = max(0, PENDING_CALLS_PER_THREAD * self.count_threads() - len(pending_futures))
            for arguments in islice(calls, free_slots):
                with self._wrap_connection_errors():
                    # Dask reruns the calls of a dead worker. `retries` covers the death of its subprocess.
                    future = self._client.submit(call_function, *arguments, pure=False, retries=1)
                pending_futures.add(future)
                future.add_done_callback(completed_futures.put)
            if not pending_futures:
                return
            try:
                future = completed_futures.get(timeout=POLL_SECONDS)
            except Empty:
                continue
            yield self._fetch_result(future)
            pending_futures.remove(future)
            future.release()

    def _fetch_result(self, future: Any) -> Any:
        """Return the result of `future`. If its worker has just died, wait for another to recompute it."""
        timeout = WORKER_TIMEOUT_SECONDS
        while True:
            # This also rejects results from a worker that joined late with another rlvisitor version.
            self.count_threads()
            try:
                with self._wrap_connection_errors():
                    return future.result(timeout)
            except TimeoutError:
                if future.status == "error":
                    raise
            timeout *= 2

    def _verify_versions(self, workers: list[str]) -> None:
        for package in ("rlvisitor", *SIMULATION_PACKAGES):
            local_version = _get_public_version(metadata.version(package))
            versions = self._client.run(metadata.version, package, workers=workers, on_error="return")
            # A worker that has left returns a different error.
            workers = [
                worker
                for worker, version in versions.items()
                if isinstance(version, str | metadata.PackageNotFoundError)
            ]
            for worker in workers:
                worker_version = (
                    _get_public_version(versions[worker]) if isinstance(versions[worker], str) else None
                )
                if worker_version == local_version:
                    continue
                installed_text = f"{package} {worker_version}" if worker_version else f"no {package}"
                message = (
                    f"The worker at {worker} has {installed_text}, "
                    f"and this machine has {package} {local_version}."
                )
                if package == "rlvisitor":
                    raise VisitorError(f"{message} Install the same version there, and restart the worker.")
                warnings.warn(f"{message} Its episodes may differ from those recorded locally.", stacklevel=2)
        self._verified_workers.update(workers)

    @contextmanager
    def _wrap_connection_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, CancelledError):
                raise
            raise VisitorError(
                f"The connection to the scheduler at {self._address} was lost. Finished episodes were kept."
            ) from error


def _get_public_version(version: str) -> str:
    """Remove the local version segment, such as +cpu."""
    return version.partition("+")[0]
