"""The JUnit file of a run of checks, which also reports a run that could not finish."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rlvisitor.analysis.checks.junit import format_junit
from rlvisitor.analysis.checks.verdict import CheckVerdict
from rlvisitor.analysis.core.errors import VisitorError, format_error
from rlvisitor.cache.io.atomic import write_external_file

DEFAULT_DASHBOARD_URL = "http://127.0.0.1:8050/"


@contextmanager
def write_junit_file(path: str | Path | None, suite_name: str, url: str) -> Iterator[list[CheckVerdict]]:
    """Yield a list for the verdicts, and write them to `path` after the block, unless it is None.

    Until then the file holds one error, so that a killed run does not leave an earlier run's passes.
    """
    verdicts: list[CheckVerdict] = []

    def write_verdicts(items: list[CheckVerdict]) -> None:
        if path is not None:
            with write_external_file(Path(path).expanduser()) as temp_path:
                temp_path.write_bytes(format_junit(suite_name, items, url))

    if path is not None and (Path(path).suffix.lower() == ".toml" or Path(path).is_dir()):
        raise VisitorError(f"`junit` (--junit) must name the XML file to write, got {path}.")
    write_verdicts([CheckVerdict(name=suite_name, agent="", message="The checks did not finish.")])
    try:
        yield verdicts
    except Exception as error:
        with suppress(OSError):
            write_verdicts([CheckVerdict(name=suite_name, agent="", message=format_error(error))])
        raise
    write_verdicts(verdicts)
