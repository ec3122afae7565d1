"""Selection of the torch device and the number of CPU threads."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

CPU = torch.device("cpu")


def run_on_best_device[Result](function: Callable[[torch.device], Result]) -> Result:
    """Call `function(device)` on the GPU if there is one, with a fallback to the CPU if it runs out of
    memory.

    Use it for long batched work. Single steps are faster on the CPU, and are bit-for-bit reproducible there.
    """
    if torch.cuda.is_available():
        try:
            return function(torch.device("cuda"))
        except torch.OutOfMemoryError:
            # A training process may be using the GPU's memory.
            warnings.warn("The GPU has too little free memory, so the CPU is used.", stacklevel=2)
        finally:
            torch.cuda.empty_cache()
    return function(CPU)


@contextmanager
def use_one_thread() -> Iterator[None]:
    """Run torch on one thread, as workers do, since floating-point results depend on the thread count.

    `threadpool_limits(1)` is no substitute: it limits NumPy's BLAS and OpenMP, but can leave the thread count
    of torch's statically linked MKL unchanged.
    """
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
